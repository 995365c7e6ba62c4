"""IDs made by the server."""

import secrets
import time

_DIGITS = "0123456789abcdefghjkmnpqrstvwxyz"


def new_id(prefix: str) -> str:
    """42 bits of time, so that new rows share index pages, then 58 random ones."""
    number = (time.time_ns() // 1_000_000) << 58 | secrets.randbits(58)
    return f"{prefix}_{''.join(_DIGITS[number >> shift & 31] for shift in range(95, -1, -5))}"
