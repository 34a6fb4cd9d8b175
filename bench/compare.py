"""Runs one benchmark over several libraries, in many short rounds taken in turn, and prints the
medians for each placement of the two CPUs. The ratio is how many times as good ours is as the best
peer. "bare" is the same traffic with no library, and "bare-nt" that with non-temporal stores.
Beside ours with a key, "clear" is ours without one, and "tls" is TLS over TCP."""

import argparse
import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import cast

import chart
import plan
import report
from plan import Group, Library, Measure
from players import Pair, PlayerError

TWO_HOSTS = Path(__file__).resolve().parents[1] / "tests/support/two-hosts"
LARGEST = {"match": 2 * plan.KIB, "overlap": 64 * plan.MIB}
CALIBRATION_ROUNDS = 3
# Now and then a pair of processes is slow for all its life, whichever the library.
ROUNDS_PER_LAUNCH = 20


def parse_measures(text: str) -> list[Measure]:
    measures = []
    for name in text.split(","):
        parts = re.fullmatch(rf"({'|'.join(plan.UNITS)})-(\d+)([KM]?)", name)
        size = int(parts[2]) * {"": 1, "K": plan.KIB, "M": plan.MIB}[parts[3]] if parts else 0
        if not parts or size > LARGEST.get(parts[1], 4 * plan.MIB):
            raise argparse.ArgumentTypeError(
                f"'{name}' is not latency-, ring-, rate- or bandwidth-SIZE to 4M, "
                "match-SIZE to 2K, or overlap-SIZE to 64M")
        measures.append(Measure(cast(plan.Kind, parts[1]), size))
    return measures


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    add = parser.add_argument
    add("--build", type=lambda path: Path(path).resolve(), required=True, help=argparse.SUPPRESS)
    add("--inside", help=argparse.SUPPRESS)  # the group to run, now that two-hosts is set up
    add("--groups", type=lambda text: text.split(","),
        default="host,mpi,idle,net,jumbo,overlap,sealed,loss,ofi,ofi-net",
        help="where to measure (%(default)s); all from net on need root")
    add("--libraries", type=lambda text: text.split(","),
        default="ours,intel,ucx,openmpi,bare,bare-nt,62-local,1-remote,shm,tcp,psm3,clear,tls",
        help="whom to measure (%(default)s)")
    add("--baseline", type=lambda path: Path(path).resolve(), metavar="DIR",
        help="also measure the library of another build or installation")
    add("--measures", type=parse_measures,
        help="in place of each group's own, such as latency-8,rate-8,bandwidth-1M,match-8")
    add("--sweep", dest="measures", action="store_const", const=plan.SWEEP,
        help="latency and bandwidth at sizes from 0 B to 4 MiB")
    add("--rounds", type=int, default=60, help="for each library and measure (%(default)s)")
    add("--round-ms", type=float, default=10, help="the length of a round (%(default)s)")
    add("--cpus", type=int, nargs=2, default=sorted(os.sched_getaffinity(0))[:2], metavar="CPU")
    add("--bounds", type=float, nargs=2, default=[0.04, 0.12], metavar="US",
        help="the cache-line times that divide core, near and far placement (%(default)s)")
    add("--json", type=Path, metavar="FILE", help="append each row to FILE, as a line of JSON")
    add("--chart", type=Path, metavar="DIR", help="draw each group of a sweep as DIR/GROUP.svg")
    options = parser.parse_args()

    groups = plan.groups(options.build)
    libraries = {library.name for group in groups.values() for library in group.libraries}
    for unknown in (set(options.groups) - set(groups)) | (set(options.libraries) - libraries):
        parser.error(f"no such group or library: {unknown}")
    if options.baseline and not (options.baseline / "bin/psm2-run").exists():
        parser.error(f"--baseline: {options.baseline} has no bin/psm2-run")
    if len(set(options.cpus)) != 2:
        parser.error("the benchmark needs two CPUs")
    if options.chart and (options.measures is not plan.SWEEP or not options.chart.is_dir()):
        parser.error("--chart needs --sweep, and a directory that exists")
    if options.rounds < 1 or options.round_ms <= 0:
        parser.error("--rounds and --round-ms must be positive")
    return options


def is_available(library: Library, build: Path) -> bool:
    for path in build / f"bench/bench-{library.player}", *library.needs:
        if not path.exists():
            print(f"  {library.name}: left out, for want of {path}")
            return False
    return True


def play_rounds(pairs: list[Pair], measures: list[Measure], rounds: int, round_ms: float,
                results: report.Results) -> None:
    for number in range(-CALIBRATION_ROUNDS, rounds):
        first = number % len(pairs)
        for measure in measures:
            for pair in pairs[first:] + pairs[:first]:
                if measure.kind == "match" and pair.library.player.startswith("bare"):
                    continue  # With no library there are no tags.
                result = pair.play(measure, round_ms / 1e3)
                if number >= 0:
                    results.add(measure, pair.library, result)


def run_group(name: str, group: Group, options: argparse.Namespace) -> None:
    print(f"\n{group.title}")
    libraries = [library for library in group.libraries
                 if library.name in options.libraries and is_available(library, options.build)]
    if not libraries:
        return
    if options.baseline:
        libraries.append(replace(group.libraries[0], name="baseline", role="variant",
                                 build=options.baseline))
    measures = options.measures or group.measures
    results = report.Results(libraries, options.bounds)
    two_hosts = group.two_hosts is not None and not group.on_first_host
    for played in range(0, options.rounds, ROUNDS_PER_LAUNCH):
        with ExitStack() as cleanup:
            pairs = [Pair(library, options.build, options.cpus, two_hosts, cleanup)
                     for library in libraries]
            if not played:
                for pair in pairs:
                    print(f"  {pair.library.name}: {pair.identity}", flush=True)
            rounds = min(ROUNDS_PER_LAUNCH, options.rounds - played)
            play_rounds(pairs, measures, rounds, options.round_ms, results)

    rows = results.rows(measures)
    report.print_table(rows, libraries)
    print(f"Rounds dropped because the CPUs moved: {results.discarded}", flush=True)
    if options.chart:
        (options.chart / f"{name}.svg").write_text(chart.draw(group.title, rows, libraries))
    if options.json:
        with options.json.open("a") as file:
            file.writelines(json.dumps(report.as_record(name, row)) + "\n" for row in rows)


def main() -> None:
    options = parse_options()
    for name in [options.inside] if options.inside else options.groups:
        group = plan.groups(options.build)[name]
        if group.two_hosts is None or options.inside:
            run_group(name, group, options)
            continue
        status = subprocess.call(
            [TWO_HOSTS, *group.two_hosts, sys.executable, *sys.argv, "--inside", name])
        if status not in (0, 77):
            sys.exit(status)


if __name__ == "__main__":
    try:
        main()
    except PlayerError as error:
        sys.exit(f"bench: {error}")
