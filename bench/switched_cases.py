"""The cases that are measured on the network of switched/, and how each is run."""

import itertools
import math
import re
import shlex
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

Figures = dict[str, float]
Range = tuple[float, float]

ANY, NEVER = (0, math.inf), (0, -1)
SHALLOW, DEEP = (0, 128), (512, math.inf)  # queues, in KiB
SHORT, LONG = (0, 1), (10, math.inf)  # round trips, in ms
DEADLINE_S = 300
CROWD = 96


class CaseError(Exception):
    pass


@dataclass(frozen=True)
class Point:
    rate_mbit: float = 200
    queue_kib: float = 1024
    round_trip_ms: float = 0  # what the cables add
    senders: int = 1

    def __str__(self) -> str:
        if not self.rate_mbit:
            return f"{CROWD} ranks on loopback"
        return (f"{self.rate_mbit:g} Mbit/s, {self.queue_kib:g} KiB, {self.round_trip_ms:g} ms"
                + f", {self.senders} senders" * (self.senders > 1))


@dataclass(frozen=True)
class Measure:
    """What a case takes from each side's figures, and how it sums up ours and TCP's."""
    unit: str
    figure: Callable[[Figures], float]
    name: str
    value: Callable[[float, float, Point], float]


def ratio(dividend: float, divisor: float) -> float:
    return dividend / divisor if divisor else math.inf if dividend else math.nan


def evenness(figures: Figures) -> float:
    shares = [figure for name, figure in figures.items() if name.startswith("from")]
    return ratio(min(shares), max(shares))


def time_at(percentile: int, name: str) -> Measure:
    return Measure("ms", lambda figures: figures[f"p{percentile}"], f"{name}, TCP's over ours",
                   lambda ours, tcp, _: ratio(tcp, ours))


GOODPUT = Measure("Mbit/s", lambda figures: figures["mbit"], "ours over TCP's",
                  lambda ours, tcp, _: ratio(ours, tcp))
LINK_SHARE = replace(GOODPUT, name="% of the link",
                     value=lambda ours, _, point: 100 * ours / point.rate_mbit)
LINKS_SHARE = replace(GOODPUT, name="% of both links",
                      value=lambda ours, _, point: 100 * ours / (1.25 * point.rate_mbit))
SMALLER_SHARE = replace(GOODPUT, name="% for the smaller share",
                        value=lambda ours, tcp, _: 100 * ratio(min(ours, tcp), ours + tcp))
EVENNESS = Measure("", evenness, "least share over greatest", lambda ours, *_: ours)
DROPS = replace(GOODPUT, unit="drops", figure=lambda figures: figures["drops"])
RESENT = Measure("%", lambda figures: 100 * figures["packets_resent"] / figures["packets_sent"],
                 "% of packets resent", lambda ours, *_: ours)
P99 = time_at(99, "p99")


@dataclass(frozen=True)
class Case:
    title: str
    measure: Measure
    traffic: str  # the arguments of switched/traffic
    point: Point
    network: str = ""  # further options of switched/network
    mpirun: str = ""
    bystanders: int = 1  # ranks besides the senders
    stock_buffers: bool = False
    rates: Range = ANY
    queues: Range = ANY
    round_trips: Range = ANY
    flows: Range = NEVER

    def points(self, rates: Sequence[float], queues: Sequence[float],
               round_trips: Sequence[float], flows: Sequence[int]) -> list[Point]:
        """Where no value of an axis applies to the case, it keeps its own."""
        def axis(values: Sequence[float], bounds: Range, own: float) -> list[float]:
            return [value for value in values if bounds[0] <= value <= bounds[1]] or [own]

        return [Point(rate, queue, round_trip, int(senders))
                for rate, queue, round_trip, senders in itertools.product(
                    axis(rates, self.rates, self.point.rate_mbit),
                    axis(queues, self.queues, self.point.queue_kib),
                    axis(round_trips, self.round_trips, self.point.round_trip_ms),
                    axis(flows, self.flows, self.point.senders))]


STREAM, LOADED = "stream 262144 {seconds}", "loaded 262144 {seconds}"
# An adapter that is faster than the port moves the queue into the switch.
FAST_ADAPTERS = "-R {five_times_rate}mbit"
SECOND_LINK = "-s {quarter_rate}mbit"

CASES = {
    "share": Case("One of ours and one TCP flow on a port", SMALLER_SHARE, "",
                  Point(queue_kib=256, round_trip_ms=2), FAST_ADAPTERS, bystanders=2),
    "flows": Case("Several flows of one kind on a port", EVENNESS, STREAM,
                  Point(queue_kib=256, round_trip_ms=2, senders=4), FAST_ADAPTERS, flows=ANY),
    "alone": Case("One flow alone", GOODPUT, STREAM, Point(queue_kib=64, round_trip_ms=2),
                  FAST_ADAPTERS),
    "loss": Case("One flow under 1% loss", LINK_SHARE, STREAM, Point(round_trip_ms=2), "-l 10"),
    "request-loss": Case("Request and reply under 1% loss", P99, "incast 8 1500",
                         Point(round_trip_ms=0.2), "-l 10", queues=NEVER, round_trips=SHORT),
    "reorder": Case("One flow with 1% reordered", GOODPUT, STREAM, Point(round_trip_ms=20),
                    "-o 10", round_trips=LONG),
    "stock-buffers": Case("One flow on stock socket buffers", GOODPUT, STREAM,
                          Point(round_trip_ms=20), stock_buffers=True, round_trips=LONG),
    "incast-drops": Case("8 to 1, 1 MiB messages", DROPS, "incast 1048576 6",
                         Point(queue_kib=64, senders=8), queues=SHALLOW),
    "incast-worst": Case("8 to 1, 64 KiB messages", time_at(100, "worst round"),
                         "incast 65536 50", Point(queue_kib=64, senders=8)),
    "all-to-all": Case("All to all, 256 KiB messages", time_at(50, "median round"),
                       "alltoall 262144 15", Point(queue_kib=64, senders=8), bystanders=0,
                       queues=SHALLOW),
    "own-bulk": Case("Behind the pair's own bulk", P99, LOADED, Point(), queues=DEEP,
                     round_trips=SHORT),
    "other-bulk": Case("Behind another host's bulk", P99, LOADED, Point(), FAST_ADAPTERS,
                       bystanders=2, queues=DEEP, round_trips=SHORT),
    "same-host": Case("Beside a bulk sender on its own host", P99, LOADED, Point(),
                      mpirun="--host 198.51.100.1:1,198.51.100.2:2 --map-by slot", bystanders=2,
                      round_trips=SHORT),
    "stripe": Case("Over two links, the second a quarter as fast", LINKS_SHARE,
                   "stream 4194304 {seconds}", Point(), SECOND_LINK),
    "failover": Case("The first of two links is cut for 2 s", time_at(100, "longest gap"), LOADED,
                     Point(), SECOND_LINK + " -f 2", queues=NEVER, round_trips=SHORT),
    "resends": Case(f"{CROWD} ranks, all to all, 32 KiB, stock buffers", RESENT,
                    "alltoall 32768 3", Point(0, 0, 0, CROWD), stock_buffers=True,
                    mpirun="-x PSM2_DEVICES=self,hfi -x PSM2_UDP_IFACE=lo -x PSM2_COUNTERS=1",
                    bystanders=0, rates=NEVER, queues=NEVER, round_trips=NEVER),
}


def parse_figures(output: str) -> Figures:
    """Takes the figures of the verified line, and adds up the drops of all hosts."""
    line = re.search(r"^\w+ (.*) verified$", output, re.MULTILINE)
    if not line:
        raise CaseError(f"no verified result in:\n{output}")
    figures = {name: float(value) for name, value in re.findall(r"(\S+)=(\S+)", line[1])}
    return {**figures, "drops": sum(map(int, re.findall(r"_drops=(\d+)", output)))}


class Runner:
    """Each run has a network of its own, with which all its processes end."""

    def __init__(self, build: Path, seconds: int) -> None:
        self.tools = build / "bench/switched"
        self.seconds = seconds
        self.launchers = {
            "ours": [str(build / "bin/psm2-run"), *"mpirun --mca pml cm --mca mtl psm2".split()],
            "tcp": "mpirun --mca pml ob1 --mca btl tcp,self".split()}

    def in_network(self, case: Case, point: Point, command: list[str]) -> str:
        options = f"-t {DEADLINE_S + self.seconds} -c cubic "
        if point.rate_mbit:
            options += (f"-n {point.senders + case.bystanders} -r {point.rate_mbit:g}mbit "
                        f"-q {round(point.queue_kib * 1024)} -d {round(point.round_trip_ms * 500)} "
                        + case.network.format(five_times_rate=5 * point.rate_mbit,
                                              quarter_rate=point.rate_mbit / 4))
        else:
            options += "-n 1"
        result = subprocess.run([str(self.tools / "network"), *options.split(), *command],
                                stdin=subprocess.DEVNULL, capture_output=True, text=True)
        output = result.stdout + result.stderr
        if result.returncode:
            raise CaseError(f"status {result.returncode} from {shlex.join(result.args)}\n{output}")
        return output

    def run_side(self, case: Case, point: Point, side: str) -> str:
        preload = ["-x", f"LD_PRELOAD={self.tools}/stock-buffers.so"] * case.stock_buffers
        return self.in_network(case, point, [
            *self.launchers[side], *preload, *case.mpirun.split(),
            "-n", str(point.senders + case.bystanders), str(self.tools / "traffic"),
            *case.traffic.format(seconds=self.seconds).split()])

    def compete(self, case: Case, point: Point) -> dict[str, Figures]:
        figures = parse_figures(self.in_network(case, point, [
            str(self.tools / "compete"), str(self.seconds),
            *map(shlex.join, self.launchers.values())]))
        return {"ours": {"mbit": figures["a"]}, "tcp": {"mbit": figures["b"]}}

    def count_resends(self, case: Case, point: Point) -> dict[str, Figures]:
        output = self.run_side(case, point, "ours")
        figures = parse_figures(output)
        for counter in "packets_sent", "packets_resent":
            counts = re.findall(rf" {counter}=(\d+)", output)
            if len(counts) != point.senders:
                raise CaseError(f"{len(counts)} of {point.senders} ranks printed {counter}")
            figures[counter] = sum(map(int, counts))
        return {"ours": figures}

    def run(self, case: Case, point: Point) -> dict[str, Figures]:
        """Returns the figures of "ours" and, if the case has it, of "tcp"."""
        if case.measure is SMALLER_SHARE:
            return self.compete(case, point)
        if case.measure is RESENT:
            return self.count_resends(case, point)
        return {side: parse_figures(self.run_side(case, point, side)) for side in self.launchers}
