"""Waiting on runs, with no thread or connection held for any one waiter."""
