"""Postgres's own programs, from the release that the stack's server runs."""

import subprocess

from tarry_api.local.postgres import _find_programs


def program(stack, name):
    return _find_programs(int((stack.postgres.home / "data/PG_VERSION").read_text())) / name


def pg(stack, name, *args, input=None):
    argv = [program(stack, name), "--dbname", stack.direct_url, *args]
    return subprocess.run(argv, input=input, stdout=subprocess.PIPE, check=True).stdout


def emptied(stack):
    stack.db.write("DROP SCHEMA tarry CASCADE")
    return stack
