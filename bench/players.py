"""Starts the two players of a library, and has them play rounds. player.c has the protocol."""

import os
import select
import shlex
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TextIO

from plan import Library, Measure

DEADLINE_S = 60


class PlayerError(Exception):
    pass


@dataclass(frozen=True)
class Round:
    seconds_per_message: float
    seconds: float
    cache_line_before: float
    cache_line_after: float


def intel_launcher(library: Library, build: Path, two_hosts: bool) -> list[str]:
    """With I_MPI_FABRICS=ofi, messages within a host go through the provider too."""
    root = (build / "bench/intel-mpi").resolve()
    ours = [path.parent for path in (library.build or build).glob("lib*/**/libanypsm-fi.so")]
    if library.role != "peer" and not ours:
        raise PlayerError(f"{library.name} has no libfabric provider")
    providers = root / "lib" if library.role == "peer" else ours[0]
    where = (["-launcher", "rsh", "-launcher-exec", "on-host", "-hosts", "host-a,host-b",
              "-ppn", "1"] if two_hosts else [])
    return ["env", f"I_MPI_ROOT={root}", "I_MPI_FABRICS=ofi", "I_MPI_PIN=0",
            f"LD_LIBRARY_PATH={root}/lib", f"FI_PROVIDER_PATH={providers}",
            f"{root}/bin/mpiexec", "-n", "2", *where]


def commands(library: Library, build: Path, arguments: list[str],
             two_hosts: bool) -> list[list[str]]:
    player = ["env", *(f"{name}={value}" for name, value in library.environment.items()),
              *([str((library.build or build) / "bin/psm2-run")] if library.psm2_run else []),
              str(build / f"bench/bench-{library.player}"), *arguments]
    if library.player == "impi":
        return [[*intel_launcher(library, build, two_hosts), *player, "0"]]
    if library.player != "mpi":
        second = [*player, "1"]
        return [[*player, "0"], ["on-host", "host-b", shlex.join(second)] if two_hosts else second]
    where = ["--host", "host-a,host-b"] if two_hosts else ["--mca", "oob_tcp_if_include", "lo"]
    mca = [word for item in library.mca.items() for word in ("--mca", *item)]
    # Open MPI may count two virtual CPUs as one core, and would then yield whenever idle.
    return [["mpirun", "--allow-run-as-root", "-n", "2", "--oversubscribe", "--bind-to", "none",
             "--mca", "mpi_yield_when_idle", "0", *where, *mca, *player, "0"]]


class Pair:
    """Sleeps between rounds. All that it starts ends with `cleanup`."""

    def __init__(self, library: Library, build: Path, cpus: list[int], two_hosts: bool,
                 cleanup: ExitStack) -> None:
        self.library = library
        self.repeats: dict[Measure, int] = {}
        self.processes: list[subprocess.Popen[bytes]] = []
        self.sides: dict[int, TextIO] = {}
        # The hosts of two-hosts each have their own /dev/shm and TMPDIR, but share /tmp.
        directory = cleanup.enter_context(
            tempfile.TemporaryDirectory(dir="/tmp" if two_hosts else "/dev/shm"))
        cleanup.callback(self.stop)

        if library.has_key:
            key_file = Path(directory, "key")
            key_file.touch(0o600)
            key_file.write_text(os.urandom(32).hex())
            library = replace(library,
                              environment={**library.environment, "PSM2_KEY_FILE": str(key_file)})
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(f"{directory}/driver")
            listener.listen()
            arguments = [f"{directory}/driver", f"{directory}/meeting", *map(str, cpus)]
            for command in commands(library, build, arguments, two_hosts):
                self.processes.append(subprocess.Popen(command, stdin=subprocess.DEVNULL,
                                                       start_new_session=True))
            channels = [self.accept(listener), self.accept(listener)]
            for channel, line in self.read(channels).items():
                side, self.identity = line.split(maxsplit=1)
                self.sides[int(side)] = channel

    def accept(self, listener: socket.socket) -> TextIO:
        listener.settimeout(0.1)
        deadline = time.monotonic() + DEADLINE_S
        while time.monotonic() < deadline and all(p.poll() is None for p in self.processes):
            with suppress(TimeoutError), listener.accept()[0] as connection:
                return connection.makefile()
        raise PlayerError(f"{self.library.name} did not start")

    def read(self, channels: list[TextIO]) -> dict[TextIO, str]:
        """A line from each player. One may spin for ever once the other has failed."""
        lines: dict[TextIO, str] = {}
        while silent := [channel for channel in channels if channel not in lines]:
            ready = select.select(silent, [], [], DEADLINE_S)[0]
            lines.update((channel, channel.readline().strip()) for channel in ready)
            if not ready or not all(lines.values()):
                trouble = "failed" if ready else f"was silent for {DEADLINE_S} s"
                raise PlayerError(f"{self.library.name} {trouble}")
        return lines

    def play(self, measure: Measure, seconds: float) -> Round:
        """Plays one round, and learns from it how many repeats fill `seconds`."""
        repeats = self.repeats.get(measure, 1)
        for channel in self.sides.values():
            os.write(channel.fileno(), f"{measure.pattern} {measure.size} {repeats}\n".encode())
        lines = self.read(list(self.sides.values()))
        result = Round(*map(float, lines[self.sides[0]].split()))
        fitting = round(repeats * seconds / result.seconds)
        self.repeats[measure] = max(1, repeats // 2, min(fitting, repeats * 100))
        return result

    def stop(self) -> None:
        for channel in self.sides.values():
            channel.close()
        for process in self.processes:
            for ending in signal.SIGTERM, signal.SIGKILL:
                try:
                    process.wait(timeout=3)
                except subprocess.TimeoutExpired:
                    os.killpg(process.pid, ending)
            process.wait()
