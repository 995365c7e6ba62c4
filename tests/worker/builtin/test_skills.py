import pytest

from tarry import ToolError
from tarry.errors import DefinitionError
from tarry_worker.builtin.skills import skills_tool
from tests.support.projects import write

GOOD = "---\nname: triage\ndescription: >\n  Trier les\n  alertes é.\n---\nOne.\n\n---\nTwo.\n"


@pytest.fixture
def load(tmp_path):
    def load(text, name="triage/SKILL.md"):
        write(tmp_path, {f"skills/{name}": text.encode(), "private.txt": "x"})
        return skills_tool(tmp_path / "skills", tmp_path)

    return load


@pytest.mark.parametrize("text", [GOOD, "\ufeff" + GOOD.replace("\n", "\r\n"), "\n" + GOOD])
def test_a_skill_loads_however_it_was_saved(load, text):
    tool = load(text)
    assert tool.description.endswith("\n- triage: Trier les alertes é.")
    assert tool.body(None, {"name": "triage"}).split() == ["One.", "---", "Two."]


@pytest.mark.parametrize(
    ("text", "name", "cause"),
    [
        ("# Triage", "triage/SKILL.md", ":1: must start with"),
        ("---\nname: triage\n", "triage/SKILL.md", "between two `---`"),
        ("---\nname: triage\ndescription: Use when: always\n---", "triage/SKILL.md", ":3: .*in quotes"),
        ("---\nname: triage\n---", "triage/SKILL.md", "`description` must"),
        ("---\n- a\n---", "triage/SKILL.md", "`name` must be 'triage'"),
        (GOOD, "other/SKILL.md", "`name` must be 'other'"),
        (GOOD.replace("triage", "A_b"), "A_b/SKILL.md", "lower-case"),
        (GOOD, "triage/README.md", "No such file"),
    ],
)
def test_a_malformed_skill_fails_with_its_file_and_the_cause(load, text, name, cause):
    with pytest.raises(DefinitionError, match=rf"skills/\w+/SKILL.md.*{cause}"):
        load(text, name)


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ({"name": "triag"}, "Did you mean 'triage'"),
        ({"name": "triage", "file": "../../private.txt"}, "outside"),
    ],
)
def test_only_a_skills_own_files_can_be_loaded(load, args, cause):
    with pytest.raises(ToolError, match=cause):
        load(GOOD).body(None, args)
