"""Checks on the benchmarks' flags."""

from argparse import ArgumentTypeError


def positive(text: str) -> int:
    if int(text) < 1:
        raise ArgumentTypeError("must be at least 1")
    return int(text)
