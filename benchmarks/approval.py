"""The time from an approval to the start of its tool, one at a time on systems that are otherwise idle."""

import statistics
from argparse import ArgumentParser
from contextlib import ExitStack

from benchmarks import systems
from benchmarks.entrants import enter
from benchmarks.options import positive
from benchmarks.rig import rig
from benchmarks.tables import spread, table, verdict

WARM_UP = 5
WAYS = {
    "tarry": ("Tarry, through its HTTP API", {"api": True}),
    "tarry-direct": ("Tarry, `Commands.decide`", {}),
    "dbos": ("DBOS, `send` and `recv`", {"concurrency": 16, "pool": 20}),
    "langgraph": ("LangGraph, `Command(resume=...)`", {"concurrency": 4, "style": "threads"}),
    "temporal": ("Temporal, a signal", {"concurrency": 1, "pollers": 4}),
}


def measure(chosen: list[str], approvals: int) -> dict[str, list[float]]:
    with rig() as bench, ExitStack() as cleanup:
        entrants = [
            cleanup.enter_context(enter(bench, name, {"processes": 1, **WAYS[name][1]})) for name in chosen
        ]
        rounds = [[entrant.approve() for entrant in entrants] for _ in range(WARM_UP + approvals)]
    return {name: sorted(times[i] for times in rounds[WARM_UP:]) for i, name in enumerate(chosen)}


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--system", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("--approvals", type=positive, default=40)
    args = parser.parse_args()
    times = measure(systems.installed(args.system), args.approvals)
    rows = []
    for name, own in times.items():
        target = ["", ""]
        if name == "tarry" and "dbos" in times:
            met = statistics.median(own) <= statistics.median(times["dbos"])
            target = ["median no higher than DBOS's", verdict(met)]
        rows.append([WAYS[name][0], spread(own, 1), f"{own[len(own) * 9 // 10]:.1f}", *target])
    table("Approval to tool start", ["System", "Milliseconds", "90th percentile", "Target", ""], rows)


if __name__ == "__main__":
    main()
