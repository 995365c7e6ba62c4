"""Turns agents as they are written into versions and tools, and refuses what cannot be right."""
