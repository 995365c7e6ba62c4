import json
import logging
import sys

from tarry.monitoring.logs import IDS, JsonLines, PlainLines

TRICKY = "a\x1b[2J\r\u202e\u2028\ud83d\n2031-01-01 00:00:00,000 ERROR forged 世界"


def record(**more):
    return logging.makeLogRecord(
        {"name": "tools", "levelname": "INFO", "msg": "%s", "args": (TRICKY,), **more}
    )


def test_in_plain_logs_control_characters_stay_text_and_no_line_can_pass_for_a_record():
    first, second = PlainLines().format(record()).splitlines()
    assert first.endswith(" INFO a<U+001B>[2J<U+000D><U+202E><U+2028><U+D83D>")
    assert second == "    2031-01-01 00:00:00,000 ERROR forged 世界"


def test_a_json_record_is_one_line_with_its_traceback_and_the_ids_of_the_step():
    token = IDS.set({"run_id": "run_1", "step_id": "run_1.2"})
    try:
        raise ValueError("bad")
    except ValueError:
        line, plain = JsonLines().format(record(exc_info=sys.exc_info())), PlainLines().format(record())
    finally:
        IDS.reset(token)
    assert line.isascii() and line.isprintable()
    said = json.loads(line)
    assert (said["message"], said["level"], said["run_id"], said["step_id"]) == (
        TRICKY,
        "info",
        "run_1",
        "run_1.2",
    )
    assert said["exception"].endswith("ValueError: bad")
    assert " INFO [run_1.2] a" in plain
