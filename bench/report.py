"""Sorts rounds by the placement of the two CPUs, and prints medians and ratios."""

import bisect
import statistics
from collections import defaultdict
from dataclasses import asdict, dataclass
from typing import Any

from plan import UNITS, Library, Measure
from players import Round

# Virtual CPUs move between real cores, and every figure moves with them. The time that a bare
# cache line takes tells whether they now share a core, a cache, or neither.
PLACEMENTS = ("core", "near", "far")


@dataclass(frozen=True)
class Row:
    measure: Measure
    placement: str
    cache_line_us: float
    rounds: int  # the fewest that any library had
    figures: dict[str, float]
    ratio: float | None  # how many times as good ours is as the best peer


class Results:
    def __init__(self, libraries: list[Library], bounds_us: list[float]) -> None:
        self.libraries = libraries
        self.bounds_us = bounds_us
        self.rounds: dict[tuple[Measure, str], dict[str, list[Round]]] = defaultdict(
            lambda: defaultdict(list))
        self.discarded = 0

    def placement(self, cache_line_seconds: float) -> str:
        return PLACEMENTS[bisect.bisect(self.bounds_us, cache_line_seconds * 1e6)]

    def add(self, measure: Measure, library: Library, result: Round) -> None:
        placement = self.placement(result.cache_line_before)
        if placement == self.placement(result.cache_line_after):
            self.rounds[measure, placement][library.name].append(result)
        else:
            self.discarded += 1

    def row(self, measure: Measure, placement: str) -> Row:
        rounds = self.rounds[measure, placement]
        times = {name: statistics.median(each.seconds_per_message for each in played)
                 for name, played in rounds.items()}
        peers = [library.name for library in self.libraries if library.role == "peer"]
        comparable = peers and all(name in times for name in ["ours", *peers])
        cache_line = statistics.median(
            each.cache_line_before for played in rounds.values() for each in played)
        return Row(measure, placement, cache_line * 1e6, min(map(len, rounds.values())),
                   {name: measure.figure(time) for name, time in times.items()},
                   min(times[name] for name in peers) / times["ours"] if comparable else None)

    def rows(self, measures: list[Measure]) -> list[Row]:
        return [self.row(measure, placement) for measure in measures for placement in PLACEMENTS
                if (measure, placement) in self.rounds]


def cell(value: float | None) -> str:
    if value is None:
        return f"{'-':>9}"
    return f"{value:9.{3 if value < 10 else 1}f}"


def print_table(rows: list[Row], libraries: list[Library]) -> None:
    print(f"{'':26}{'CPUs':5}{'line, us':>9}{'rounds':>7}",
          *(f"{library.name:>9}" for library in libraries), f"{'ratio':>9}")
    for row in rows:
        label = f"{row.measure.name}, {UNITS[row.measure.kind]}"
        print(f"{label:26}{row.placement:5}{cell(row.cache_line_us)}{row.rounds:7}",
              *(cell(row.figures.get(library.name)) for library in libraries), cell(row.ratio))


def as_record(group: str, row: Row) -> dict[str, Any]:
    return {"group": group, **asdict(row)}
