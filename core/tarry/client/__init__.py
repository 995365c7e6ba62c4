"""The HTTP client. `routes` has each call once, as a coroutine, and `blocking` runs those with no loop."""
