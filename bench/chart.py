"""Draws SVG: a sweep's latency and bandwidth against size, and the tails of round trips."""

import math
from collections import Counter
from dataclasses import dataclass

from plan import UNITS, Library
from report import Row

WIDTH, HEIGHT, LEFT, TOP = 370, 250, 60, 60
TAIL_WIDTH = 250
COLOURS = ("#c2410c", "#2563eb", "#15803d", "#6b7280", "#a1a1aa")
SIZE_TICKS = {0: "0", 64: "64 B", 1 << 10: "1 KiB", 1 << 14: "16 KiB", 1 << 18: "256 KiB",
              1 << 22: "4 MiB"}


def text(x: float, y: float, words: str, anchor: str = "middle", colour: str = "#111") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{words}</text>'


def polyline(points: list[tuple[float, float]], colour: str, width: float) -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="{width}"/>'


def document(width: int, height: int, title: str, parts: list[str]) -> str:
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
                      'font-family="sans-serif" font-size="13">',
                      f'<rect width="{width}" height="{height}" fill="white"/>',
                      text(width / 2, 22, title), *parts, "</svg>\n"])


def powers_of_ten(figures: list[float]) -> list[float]:
    least, most = math.floor(math.log10(min(figures))), math.ceil(math.log10(max(figures)))
    return [10.0 ** power for power in range(least, max(most, least + 1) + 1)]


def panel(kind: str, rows: list[Row], libraries: list[Library], left: float) -> list[str]:
    """Sizes are logarithmic, with 0 in the place of 4; so are latencies, but not bandwidths."""
    figures = [figure for row in rows for figure in row.figures.values()]
    ticks: list[float]
    if kind == "latency":
        ticks = powers_of_ten(figures)
    else:
        step = math.ceil(max(figures) / 2.5) / 2
        ticks = [step * count for count in range(math.ceil(max(figures) / step) + 1)]

    def x(size: int) -> float:
        return left + WIDTH * (math.log2(max(size, 4)) - 2) / 20

    def y(figure: float) -> float:
        share = (math.log(figure / ticks[0]) / math.log(ticks[-1] / ticks[0])
                 if kind == "latency" else figure / ticks[-1])
        return TOP + HEIGHT * (1 - share)

    parts = [text(left + WIDTH / 2, TOP - 10, f"{kind}, {UNITS[kind]}")]
    for tick in ticks:
        parts += [polyline([(left, y(tick)), (left + WIDTH, y(tick))], "#e4e4e7", 1),
                  text(left - 6, y(tick) + 4, f"{tick:g}", "end")]
    parts += [text(x(size), TOP + HEIGHT + 18, label) for size, label in SIZE_TICKS.items()]
    for library, colour in zip(libraries, COLOURS):
        points = [(x(row.measure.size), y(row.figures[library.name]))
                  for row in rows if library.name in row.figures]
        parts.append(polyline(points, colour, 2.5 if library.role == "ours" else 1.5))
    return parts


def draw(title: str, rows: list[Row], libraries: list[Library]) -> str:
    """Shows the commonest placement."""
    rounds: Counter[str] = Counter()
    for row in rows:
        rounds[row.placement] += row.rounds
    placement = rounds.most_common(1)[0][0]
    width, height = 2 * (LEFT + WIDTH) + 30, TOP + HEIGHT + 55
    parts = []
    for number, kind in enumerate(("latency", "bandwidth")):
        shown = [row for row in rows if (row.measure.kind, row.placement) == (kind, placement)]
        parts += panel(kind, shown, libraries, LEFT + number * (LEFT + WIDTH))
    for number, (library, colour) in enumerate(zip(libraries, COLOURS)):
        name = "anypsm" if library.role == "ours" else library.name
        parts.append(text(LEFT + 100 * number, height - 12, f"&#9632; {name}", "start", colour))
    return document(width, height, f"{title}; {placement} placement", parts)


@dataclass(frozen=True)
class Tail:
    name: str
    samples: int
    milliseconds: dict[float, float]  # by percentile

    def supported(self) -> dict[float, float]:
        """Beyond these, a percentile would only repeat the slowest sample."""
        return {percentile: time for percentile, time in self.milliseconds.items()
                if round(self.samples * (100 - percentile), 6) >= 100}


def tail_panel(title: str, subtitle: str, tails: list[Tail], ticks: list[float],
               left: float) -> list[str]:
    """Each further nine of the percentile takes a third of the width."""
    top = TOP + 15

    def x(percentile: float) -> float:
        return left - TAIL_WIDTH * math.log10(1 - percentile / 100) / 3

    def y(time: float) -> float:
        return top + HEIGHT * (1 - math.log(time / ticks[0]) / math.log(ticks[-1] / ticks[0]))

    middle, bottom = left + TAIL_WIDTH / 2, top + HEIGHT
    parts = [text(middle, top - 26, title), text(middle, top - 10, subtitle, colour=COLOURS[3]),
             text(middle, bottom + 36, "percentile")]
    for tick in ticks:
        parts += [polyline([(left, y(tick)), (left + TAIL_WIDTH, y(tick))], "#e4e4e7", 1),
                  text(left - 6, y(tick) + 4, f"{tick:g}", "end")]
    for tick in 0, 50, 90, 99, 99.9:
        parts += [polyline([(x(tick), top), (x(tick), bottom)], "#e4e4e7", 1),
                  text(x(tick), bottom + 18, f"{tick:g}")]
    for number, (tail, colour) in enumerate(zip(tails, COLOURS)):
        points = [(x(percentile), y(time)) for percentile, time in tail.supported().items()]
        parts += [polyline(points, colour, 1.5 if number else 2.5),
                  text(left, bottom + 56 + 17 * number,
                       f"&#9632; {tail.name}, {tail.samples:,} round trips", "start", colour)]
    return parts


def draw_tails(title: str, panels: list[tuple[str, str, list[Tail]]]) -> str:
    """Each panel has a title, a subtitle and its tails, with ours first. They share one scale."""
    ticks = powers_of_ten([time for *_, tails in panels for tail in tails
                           for time in tail.supported().values()])
    parts = [part for number, shown in enumerate(panels)
             for part in tail_panel(*shown, ticks, LEFT + number * (LEFT + TAIL_WIDTH))]
    return document(len(panels) * (LEFT + TAIL_WIDTH) + 30, TOP + HEIGHT + 105, title, parts)
