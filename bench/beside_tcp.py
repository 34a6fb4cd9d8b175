"""Measures the library beside Open MPI's TCP (cubic), between hosts behind a switch that has rates,
queues and delays. Needs root. Each case runs at a point of its own; the lists below span a grid,
from which a case takes the values that apply to it. Every word that is sent is checked."""

import argparse
import json
import math
import statistics
import subprocess
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import chart
from switched_cases import ANY, CASES, NEVER, CaseError, Figures, Point, Runner

CHARTED = "own-bulk", "other-bulk", "request-loss"
Runs = dict[tuple[str, Point], list[dict[str, Figures]]]


def numbers(kind: Callable[[str], float], least: float,
            most: float) -> Callable[[str], list[float]]:
    def list_of_numbers(text: str) -> list[float]:
        values = [kind(word) for word in text.split(",")]
        if not all(least <= value <= most for value in values):
            raise argparse.ArgumentTypeError(f"each must be from {least} to {most}")
        return values
    return list_of_numbers


def describe_cases() -> str:
    lines = ["cases, with their own points (rate, queue, round trip), and limits on the grid:"]
    for name, case in CASES.items():
        limits = [f"{axis} {'fixed' if bounds == NEVER else '%g to %g' % bounds}"
                  for axis, bounds in (("queue", case.queues), ("round trip", case.round_trips))
                  if bounds != ANY and case.point.rate_mbit]
        lines += [f"  {name:14}{case.title}", f"{'':18}{'; '.join([str(case.point), *limits])}"]
    return "\n".join(lines)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__,
                                     epilog=describe_cases(),
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--build", type=lambda path: Path(path).resolve(), required=True, help=argparse.SUPPRESS)
    add("--switched", dest="cases", type=lambda text: text.split(","), nargs="?", required=True,
        const=list(CASES), metavar="CASE,...", help="the cases to run (all)")
    add("--rates", type=numbers(float, 1, 100000), default=[], metavar="MBIT,...",
        help="of each port; with a delay, two CPUs carry about 200")
    add("--queues", type=numbers(float, 2, 1 << 20), default=[], metavar="KIB,...",
        help="of each port")
    add("--round-trips", type=numbers(float, 0, 1000), default=[], metavar="MS,...",
        help="that the cables add")
    add("--flows", type=numbers(int, 2, 64), default=[], metavar="N,...",
        help="the senders of the case 'flows'")
    add("--seconds", type=int, default=3, help="the length of a stream (%(default)s)")
    add("--repeats", type=int, default=1, help="runs at each point, and then their median (1)")
    add("--json", type=Path, metavar="FILE", help="append each run to FILE, as a line of JSON")
    add("--chart", type=Path, metavar="DIR",
        help=f"draw DIR/tail.svg from the first points of {', '.join(CHARTED)}")
    options = parser.parse_args()

    for unknown in set(options.cases) - set(CASES):
        parser.error(f"no such case: {unknown}")
    if options.seconds < 1 or options.repeats < 1:
        parser.error("--seconds and --repeats must be positive")
    if options.chart and not (set(CHARTED) & set(options.cases) and options.chart.is_dir()):
        parser.error(f"--chart needs one of {', '.join(CHARTED)}, and a directory that exists")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"--json: no directory {options.json.parent}")
    return options


def summarise(name: str, point: Point, run: dict[str, Figures]) -> list[float]:
    """Ours, TCP's and the measure. NaN stands for a figure that there is none of."""
    measure = CASES[name].measure
    ours, tcp = (measure.figure(run[side]) if side in run else math.nan for side in ("ours", "tcp"))
    return [ours, tcp, measure.value(ours, tcp, point)]


def median(figures: list[float]) -> float:
    return statistics.median([figure for figure in figures if not math.isnan(figure)] or [math.nan])


def print_row(name: str, point: Point, summary: list[float], note: str = "") -> None:
    measure = CASES[name].measure
    ours, tcp, value = ("-" if math.isnan(figure) else
                        f"{figure:.0f}" if figure >= 100 else f"{figure:.3g}" for figure in summary)
    print(f"{name:14}{point!s:40}{ours:>7}{tcp:>7} {measure.unit:7}{value:>7} {measure.name}{note}",
          flush=True)


def append_record(path: Path, name: str, point: Point, run: dict[str, Figures]) -> None:
    ours, tcp, value = (figure if math.isfinite(figure) else None
                        for figure in summarise(name, point, run))
    measure = CASES[name].measure
    with path.open("a") as file:
        print(json.dumps({"case": name, "point": asdict(point), "unit": measure.unit, "ours": ours,
                          "tcp": tcp, "measure": measure.name, "value": value, "figures": run}),
              file=file)


def median_tail(label: str, runs: list[Figures]) -> chart.Tail:
    def middle(key: str) -> float:
        return median([figures[key] for figures in runs])

    return chart.Tail(label, round(middle("samples")),
                      {float(key[1:]): middle(key) for key in runs[0] if key.startswith("p")})


def draw_chart(path: Path, runs: Runs) -> None:
    panels = []
    for name in CHARTED:
        for point in [point for case, point in runs if case == name][:1]:
            panels.append((CASES[name].title, str(point), [
                median_tail(label, [run[side] for run in runs[name, point]])
                for side, label in (("ours", "anypsm"), ("tcp", "TCP"))]))
    if panels:
        path.write_text(chart.draw_tails("Round trips of 8 bytes, ms", panels))


def run_point(name: str, point: Point, options: argparse.Namespace) -> list[dict[str, Figures]]:
    """Returns the runs that succeeded."""
    runs = []
    for _ in range(options.repeats):
        try:
            runs.append(Runner(options.build, options.seconds).run(CASES[name], point))
        except CaseError as error:
            print(f"bench: {name} at {point} failed: {error}", file=sys.stderr, flush=True)
            continue
        print_row(name, point, summarise(name, point, runs[-1]))
        if options.json:
            append_record(options.json, name, point, runs[-1])
    if len(runs) > 1:
        columns = zip(*(summarise(name, point, run) for run in runs))
        print_row(name, point, [median(list(column)) for column in columns],
                  f" (median of {len(runs)})")
    return runs


def main() -> None:
    options = parse_options()
    network = options.build / "bench/switched/network"
    if not network.exists():
        print("skipped: the switched network needs a build with Open MPI")
        sys.exit(77)
    trial = subprocess.run([network, "-n", "1", "-d", "1", "true"], stdout=subprocess.PIPE,
                           text=True)
    if trial.returncode:
        print(trial.stdout, end="")
        sys.exit(trial.returncode)

    print(f"{'case':14}{'rate, queue, round trip':40}{'ours':>7}{'TCP':>7}{'measure':>15}",
          flush=True)
    runs = {(name, point): run_point(name, point, options) for name in options.cases
            for point in CASES[name].points(options.rates, options.queues, options.round_trips,
                                            options.flows)}
    if options.chart:
        draw_chart(options.chart / "tail.svg", {key: good for key, good in runs.items() if good})
    if any(len(good) < options.repeats for good in runs.values()):
        sys.exit("bench: some runs failed")


if __name__ == "__main__":
    main()
