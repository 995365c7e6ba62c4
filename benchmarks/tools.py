"""The workload's tools, as Tarry's agents name them."""

import time

from benchmarks import workload
from tarry import tool

SLOW_SECONDS = 1

read_page = tool(effect="read")(workload.read_page)
print_page = tool(effect="unsafe")(workload.print_page)


@tool(effect="unsafe")
def burn_page(book: str, page: int) -> str:
    """Burn one page of a book."""
    return workload.read_page(book, page)


@tool(effect="read")
def study_page(book: str, page: int) -> str:
    """Study one page of a book."""
    time.sleep(SLOW_SECONDS)
    return workload.read_page(book, page)
