"""Try every system's candidate settings, and keep the best of each in tuned.json."""

import json
import statistics
from argparse import ArgumentParser

from benchmarks import systems
from benchmarks.entrants import WARM_UP, Settings, enter
from benchmarks.options import positive
from benchmarks.rig import Rig, rig
from benchmarks.tables import progress, table


def trial(bench: Rig, system: str, settings: Settings, workload: str, runs: int, laps: int) -> float:
    with enter(bench, system, settings, workload == "http") as entrant:
        entrant.lap(min(runs, WARM_UP))
        rate = statistics.median(entrant.lap(runs).steps_per_second for _ in range(laps))
    progress(f"{workload}, {system}, {systems.describe(settings)}: {rate:,.0f} steps/s")
    return rate


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    systems.add_choices(parser)
    parser.add_argument("--runs", type=positive, default=200)
    parser.add_argument("--laps", type=positive, default=1)
    args = parser.parse_args()
    chosen = systems.installed(args.system)
    with rig() as bench:
        for workload in args.workload:
            rows = []
            for system in chosen:
                tried = systems.candidates(system)
                rates = [trial(bench, system, each, workload, args.runs, args.laps) for each in tried]
                tuned = json.loads(systems.TUNED.read_text())
                tuned[workload][system] = tried[rates.index(max(rates))]
                systems.TUNED.write_text(json.dumps(tuned, indent=2) + "\n")
                rows += [
                    [
                        systems.TITLES[system],
                        systems.describe(each),
                        f"{rate:,.0f}",
                        "kept" * (rate == max(rates)),
                    ]
                    for each, rate in zip(tried, rates, strict=True)
                ]
            title = f"Settings tried, with {systems.WORKLOADS[workload]}"
            table(title, ["System", "Settings", "Steps/s", ""], rows)


if __name__ == "__main__":
    main()
