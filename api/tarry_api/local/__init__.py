"""Tarry on one machine, with its own Postgres and Redis: for `tarry dev`, `tarry demo` and tests."""
