"""What is measured, where, and against whom."""

import glob
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

KIB, MIB = 1 << 10, 1 << 20
Kind = Literal["latency", "rate", "bandwidth", "match", "ring", "overlap"]
UNITS = {"latency": "us", "match": "us", "ring": "us", "overlap": "us",
         "rate": "million/s", "bandwidth": "GB/s"}


@dataclass(frozen=True)
class Measure:
    kind: Kind
    size: int

    @property
    def name(self) -> str:
        for suffix, unit in ("M", MIB), ("K", KIB):
            if self.size >= unit and self.size % unit == 0:
                return f"{self.kind}-{self.size // unit}{suffix}"
        return f"{self.kind}-{self.size}"

    @property
    def pattern(self) -> str:
        return "stream" if self.kind in ("rate", "bandwidth") else self.kind

    def figure(self, seconds_per_message: float) -> float:
        if self.kind == "rate":
            return 1e-6 / seconds_per_message
        if self.kind == "bandwidth":
            return self.size * 1e-9 / seconds_per_message
        return seconds_per_message * 1e6


SWEEP_SIZES = sorted({0} | {base << shift for base in (2, 3) for shift in range(2, 22)}
                     - {6 * MIB})
SWEEP = [Measure("latency", size) for size in SWEEP_SIZES] + [
    Measure("bandwidth", size) for size in SWEEP_SIZES if size]


@dataclass(frozen=True)
class Library:
    name: str
    player: str
    role: Literal["ours", "peer", "limit", "variant"]
    environment: dict[str, str] = field(default_factory=dict)
    mca: dict[str, str] = field(default_factory=dict)  # for the MPI player
    psm2_run: bool = False
    has_key: bool = False
    needs: tuple[Path, ...] = ()
    build: Path | None = None  # whose psm2-run or provider it uses, if not the one being measured


@dataclass(frozen=True)
class Group:
    title: str
    measures: list[Measure]
    libraries: list[Library]
    two_hosts: list[str] | None = None  # the options of tests/support/two-hosts
    on_first_host: bool = False  # both players, for a library that wants a network even so


def intel_library() -> Path:
    found = glob.glob("/usr/lib/*-linux-gnu/libpsm2.so.2")
    return Path(found[0] if found else "/usr/lib64/libpsm2.so.2")


def through_intel_mpi(*peers: str) -> list[Library]:
    """Ours, and providers that come with Intel MPI."""
    on_eth0 = {"PSM2_UDP_IFACE": "eth0", "FI_TCP_IFACE": "eth0", "PSM3_HAL": "sockets"}
    return [Library("ours", "impi", "ours", {**on_eth0, "FI_PROVIDER": "anypsm"}),
            *(Library(name, "impi", "peer", {**on_eth0, "FI_PROVIDER": name}) for name in peers)]


def groups(build: Path) -> dict[str, Group]:
    loopback = {"PSM2_UDP_IFACE": "lo"}
    on_psm2 = {"pml": "cm", "mtl": "psm2", "btl": "self"}
    intel_files = (intel_library(), build / "bench/libbench-intel-gate.so",
                   *build.glob("lib*/**/libpsm2-run-shim.so"))
    intel = {"LD_PRELOAD": ":".join(map(str, intel_files)), "PSM2_DEVICES": "self,shm",
             "PSM2_WARN_MPI": "0"}
    over_network = [
        Library("ours", "psm2", "ours", psm2_run=True),
        Library("ucx", "ucx", "peer", {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "eth0"}),
        Library("openmpi", "mpi", "peer", mca={"pml": "ob1", "btl": "self,tcp"}),
    ]
    on_libfabric = [Measure("latency", 8), Measure("rate", 8), Measure("bandwidth", MIB)]
    return {
        "host": Group(
            "Within a host, raw API",
            [*(Measure("latency", size) for size in (8, KIB, 16 * KIB, MIB)), Measure("rate", 8),
             *(Measure("bandwidth", size) for size in (4 * KIB, 64 * KIB, MIB)),
             Measure("match", 8)],
            [Library("ours", "psm2", "ours", loopback, psm2_run=True),
             Library("intel", "psm2", "peer", intel, needs=intel_files),
             Library("ucx", "ucx", "peer", {"UCX_TLS": "sm,self"}),
             Library("bare", "bare-shm", "limit"),
             Library("bare-nt", "bare-shm", "limit", {"BARE_STREAMING": "1"})]),
        "mpi": Group(
            "Within a host, through Open MPI",
            [Measure("latency", 8), Measure("rate", 8), Measure("ring", 8),
             Measure("latency", 16 * KIB), Measure("bandwidth", MIB)],
            [Library("ours", "mpi", "ours", loopback, on_psm2, psm2_run=True),
             Library("intel", "mpi", "peer", intel, on_psm2, needs=intel_files),
             Library("openmpi", "mpi", "peer", mca={"pml": "ob1", "btl": "self,vader"}),
             Library("bare", "bare-shm", "limit"),
             Library("bare-nt", "bare-shm", "limit", {"BARE_STREAMING": "1"})]),
        "idle": Group(
            "Within a host, with 62 silent local peers, or with an idle network peer",
            [Measure("latency", 8)],
            [Library("ours", "psm2", "ours", loopback, psm2_run=True),
             *(Library(name, "psm2", "variant",
                       {**loopback, "SILENT_PEERS": count, "SILENT_DEVICES": devices},
                       psm2_run=True)
               for name, count, devices in (("62-local", "62", "shm"), ("1-remote", "1", "hfi")))]),
        "net": Group(
            "Between two hosts (veth, MTU 1500)",
            [Measure("latency", 8), Measure("rate", 8), Measure("bandwidth", 4 * KIB),
             Measure("bandwidth", MIB)],
            [*over_network, Library("bare", "bare-udp", "limit")], two_hosts=[]),
        "jumbo": Group(
            "Between two hosts (veth, MTU 9000)",
            [Measure("bandwidth", MIB)], over_network, two_hosts=["--mtu", "9000"]),
        "overlap": Group(
            "Between two hosts (veth, MTU 1500), the sender's wait after both have computed",
            [Measure("overlap", 64 * MIB)], over_network, two_hosts=[]),
        "sealed": Group(
            "Between two hosts (veth, MTU 1500), with a key file",
            [Measure("latency", 8), Measure("rate", 8), Measure("bandwidth", 4 * KIB),
             Measure("bandwidth", MIB)],
            [Library("ours", "psm2", "ours", psm2_run=True, has_key=True),
             Library("clear", "psm2", "variant", psm2_run=True),
             Library("tls", "bare-tls", "peer")], two_hosts=[]),
        "loss": Group(
            "Between two hosts, 1% loss, offloads off",
            [Measure("bandwidth", MIB)], over_network, two_hosts=["--loss", "1"]),
        "ofi": Group(
            "Within a host, libfabric's providers through Intel MPI",
            on_libfabric, through_intel_mpi("shm", "tcp", "psm3"), two_hosts=[],
            on_first_host=True),
        "ofi-net": Group(
            "Between two hosts (veth, MTU 1500), libfabric's providers through Intel MPI",
            on_libfabric, through_intel_mpi("tcp", "psm3"), two_hosts=[]),
    }
