"""Draws a sweep as SVG: latency and bandwidth against size, in the commonest placement."""

import math
from collections import Counter

from plan import UNITS, Library
from report import Row

WIDTH, HEIGHT, LEFT, TOP = 370, 250, 60, 60
COLOURS = ("#c2410c", "#2563eb", "#15803d", "#6b7280", "#a1a1aa")
SIZE_TICKS = {0: "0", 64: "64 B", 1 << 10: "1 KiB", 1 << 14: "16 KiB", 1 << 18: "256 KiB",
              1 << 22: "4 MiB"}


def text(x: float, y: float, words: str, anchor: str = "middle", colour: str = "#111") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{words}</text>'


def polyline(points: list[tuple[float, float]], colour: str, width: float) -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="{width}"/>'


def panel(kind: str, rows: list[Row], libraries: list[Library], left: float) -> list[str]:
    """Sizes are logarithmic, with 0 in the place of 4; so are latencies, but not bandwidths."""
    figures = [figure for row in rows for figure in row.figures.values()]
    ticks: list[float]
    if kind == "latency":
        least, most = math.floor(math.log10(min(figures))), math.ceil(math.log10(max(figures)))
        ticks = [10.0 ** power for power in range(least, most + 1)]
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
    rounds: Counter[str] = Counter()
    for row in rows:
        rounds[row.placement] += row.rounds
    placement = rounds.most_common(1)[0][0]
    width, height = 2 * (LEFT + WIDTH) + 30, TOP + HEIGHT + 55
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
             'font-family="sans-serif" font-size="13">',
             f'<rect width="{width}" height="{height}" fill="white"/>',
             text(width / 2, 22, f"{title}; {placement} placement")]
    for number, kind in enumerate(("latency", "bandwidth")):
        shown = [row for row in rows if (row.measure.kind, row.placement) == (kind, placement)]
        parts += panel(kind, shown, libraries, LEFT + number * (LEFT + WIDTH))
    for number, (library, colour) in enumerate(zip(libraries, COLOURS)):
        name = "anypsm" if library.role == "ours" else library.name
        parts.append(text(LEFT + 100 * number, height - 12, f"&#9632; {name}", "start", colour))
    return "\n".join([*parts, "</svg>\n"])
