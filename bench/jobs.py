"""Times whole MPI jobs on the library and on Open MPI's own transports, in turn, and prints the
medians. The ratio is how many times as good ours is. Each job has a private network."""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1]
DEADLINE_S = 300
KIB = 1024
Figures = dict[str, float]


class JobError(Exception):
    pass


@dataclass(frozen=True)
class Side:
    build: Path
    is_ours: bool

    def mpirun(self, peer_btl: str) -> list[str]:
        if self.is_ours:
            return [str(self.build / "bin/psm2-run"), *"mpirun --mca pml cm --mca mtl psm2".split()]
        return f"mpirun --mca pml ob1 --mca btl self,{peer_btl}".split()

    def on_one_host(self, ranks: int) -> list[str]:
        return [str(SOURCE / "tests/support/loopback-only"), *self.mpirun("vader"),
                *f"--allow-run-as-root --oversubscribe --bind-to none -n {ranks}".split()]


def run(command: list[str], directory: str | None = None) -> str:
    result = subprocess.run(["timeout", str(DEADLINE_S), *command], cwd=directory, text=True,
                            stdin=subprocess.DEVNULL, capture_output=True)
    if result.returncode:
        raise JobError(f"status {result.returncode}\n{result.stdout}{result.stderr}")
    return result.stdout


def find(pattern: str, output: str) -> str:
    found = re.search(pattern, output, re.MULTILINE)
    if not found:
        raise JobError(f"nothing like '{pattern}' in:\n{output}")
    return found[1]


def all_to_all(ranks: int, size: int, side: Side) -> Figures:
    launched = time.monotonic()
    output = run([*side.on_one_host(ranks), str(side.build / "bench/bench-crowd"), str(size), "30"])
    figures = json.loads(find(r"^(\{.*\})$", output))
    return {"start, s": figures["started_at"] - launched,
            "first round, ms": figures["first_s"] * 1e3,
            "later rounds, ms": figures["later_s"] * 1e3,
            "shared memory, MiB a rank": figures["shared_mib"],
            "address space, MiB a rank": figures["mapped_mib"]}


def hpcc(side: Side) -> Figures:
    settings = (SOURCE / "tests/mpi/hpccinf.txt").read_text().format(rows=1, columns=2)
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "hpccinf.txt").write_text(
            re.sub(r"(?m)^\d+ +order", "1000 order", settings))
        run([*side.on_one_host(2), "hpcc"], directory)
        output = Path(directory, "hpccoutf.txt").read_text()
    find(r"^Success=(1)", output)
    return {label: scale * float(find(rf"^{key}=(\S+)", output)) for label, key, scale in (
        ("HPL, Gflop/s", "HPL_Tflops", 1e3),
        ("PTRANS, GB/s", "PTRANS_GBs", 1),
        ("RandomAccess, million/s", "MPIRandomAccess_GUPs", 1e3),
        ("FFT, Gflop/s", "MPIFFT_Gflops", 1),
        ("ring latency, us", "RandomlyOrderedRingLatency_usec", 1),
        ("ring bandwidth, GB/s", "RandomlyOrderedRingBandwidth_GBytes", 1))}


def lammps(launcher: list[str]) -> Figures:
    output = run([*launcher, "lmp", "-log", "none", "-in", str(SOURCE / "bench/lammps.in")])
    return {"run, s": float(find(r"^Loop time of (\S+) on 2 procs .* with 32000 atoms", output)),
            "communication, s": float(find(r"^Comm +\| +\S+ +\| +(\S+)", output))}


def lammps_with_loss(side: Side) -> Figures:
    return lammps([str(side.build / "bench/switched/network"),
                   *f"-n 2 -r 1000mbit -q 256kb -l 1 -t {DEADLINE_S}".split(),
                   *side.mpirun("tcp"), "-n", "2"])


JOBS: dict[str, tuple[str, Callable[[Side], Figures]]] = {
    "crowd-96": ("96 ranks, all to all, 16 KiB", partial(all_to_all, 96, 16 * KIB)),
    "crowd-128": ("128 ranks, all to all, 24 KiB", partial(all_to_all, 128, 24 * KIB)),
    "hpcc": ("HPC Challenge, 2 ranks", hpcc),
    "lammps": ("LAMMPS, 2 ranks on one host", lambda side: lammps(side.on_one_host(2))),
    "lammps-loss": ("LAMMPS, 2 hosts at 1 Gbit/s with 0.1% loss; needs root", lammps_with_loss),
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/bench", description=__doc__,
        epilog="jobs:\n" + "\n".join(f"  {name:14}{title}" for name, (title, _) in JOBS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--build", type=lambda path: Path(path).resolve(), required=True, help=argparse.SUPPRESS)
    add("--jobs", type=lambda text: text.split(","), nargs="?", required=True, const=list(JOBS),
        metavar="JOB,...", help="the jobs to run (all)")
    add("--repeats", type=int, default=3, help="runs of each job on each side (%(default)s)")
    options = parser.parse_args()
    for unknown in set(options.jobs) - set(JOBS):
        parser.error(f"no such job: {unknown}")
    if options.repeats < 1:
        parser.error("--repeats must be positive")
    return options


def compare(job: Callable[[Side], Figures], build: Path, repeats: int) -> None:
    runs: dict[str, dict[bool, list[float]]] = defaultdict(lambda: defaultdict(list))
    for is_ours in [True, False] * repeats:
        for label, figure in job(Side(build, is_ours)).items():
            runs[label][is_ours].append(figure)
    for label, sides in runs.items():
        ours, theirs = statistics.median(sides[True]), statistics.median(sides[False])
        ratio = ours / theirs if label.endswith("/s") else theirs / ours
        print(f"  {label:30}{ours:10.4g}{theirs:10.4g}{ratio:8.2f}", flush=True)


def main() -> None:
    options = parse_options()
    print(f"{'':32}{'ours':>10}{'Open MPI':>10}{'ratio':>8}")
    for name in options.jobs:
        title, job = JOBS[name]
        print(title, flush=True)
        try:
            compare(job, options.build, options.repeats)
        except JobError as error:
            sys.exit(f"bench: {name} failed: {error}")


if __name__ == "__main__":
    main()
