"""Queries that give resources. Each keeps to one tenant and leaves out what people may not see."""

from tarry.reading.pages import Paging
from tarry.reading.reader import Reader

__all__ = ["Paging", "Reader"]
