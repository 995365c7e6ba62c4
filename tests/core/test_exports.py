import re
from pathlib import Path

import tarry


def test_the_docs_list_exactly_the_names_that_are_exported():
    page = (Path(__file__).parents[2] / "docs/extending.md").read_text("utf-8")
    rows = re.findall(r"^\| (`.*?) \|", page.partition("## Python names")[2], re.MULTILINE)
    assert sorted(re.findall(r"\w+", " ".join(rows))) == sorted(tarry.__all__)


def test_type_checkers_are_shown_the_same_names_as_python():
    source = Path(tarry.__file__).read_text("utf-8")
    typed = re.findall(r"^    from (\S+) import (\w+) as \2$", source, re.MULTILINE)
    assert sorted(typed) == sorted((getattr(tarry, name).__module__, name) for name in tarry.__all__)
