"""Hosts and links that a test makes for itself, and MPI jobs on them.

A host is a set of namespaces. The tests run inside loopback-only, whose end ends them all.
"""

import contextlib
import fcntl
import multiprocessing
import os
import re
import shlex
import struct
import subprocess
import time
import unittest
from pathlib import Path

import evidence
from evidence import need, skip

ENTER = Path(__file__).resolve().with_name("enter")
DEADLINE_S = int(os.environ.get("TEST_DEADLINE_S", 120))  # shorter, when debugging
ROUND = r"round (\d+) took (\d+) ms"

# The ways in which a job reaches the library: the options of mpirun, what stands in front of each
# rank, and the file that must be loaded. In a PID namespace of its own a rank cannot see its
# launcher, as it cannot under Slurm.
PSM2 = "--mca mtl psm2", "", "libpsm2.so"
PSM2_UNAIDED = "--mca mtl psm2", "unshare --pid --fork --mount-proc", "libpsm2.so"
PROVIDER = "--mca mtl ofi", "", "libanypsm-fi.so"


def built(name):
    return os.environ.get(f"TEST_{name}") or skip(
        "needs mpicc and libfabric at build time (Debian packages libopenmpi-dev, libfabric-dev)")


def wait_until(condition, describe):
    deadline = time.monotonic() + DEADLINE_S
    while not condition():
        if time.monotonic() > deadline:
            raise AssertionError(f"out of time: {describe()}")
        time.sleep(0.02)


class Host:
    def __init__(self, folder, name):
        self.folder, self.name = folder, name
        self.set()
        self.list_hosts()
        self.process = subprocess.Popen(
            ["unshare", "--net", "--uts", "--ipc", "--mount", "sh", "-ec",
             f"hostname {name}; mount -t sysfs sysfs /sys; mount -t tmpfs tmpfs /dev/shm;"
             f"mount -t tmpfs tmpfs /run; mount --bind {name}.hosts /etc/hosts; ip link set lo up;"
             "echo 'hosts: files' >/run/nss; mount --bind /run/nss /etc/nsswitch.conf || true;"
             "echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad || true; echo; read -r _"],
            cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.process.stdout.readline(), f"cannot make {name}"
        (folder / f"{name}.pid").write_text(str(self.process.pid))

    def close(self):
        self.process.communicate(b"\n")

    def start(self, command, **more):
        return subprocess.Popen([ENTER, self.name, command], env={**os.environ, "LAB": self.folder},
                                stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT, **more)

    def run(self, command):
        process = self.start(command, stdout=subprocess.PIPE, text=True)
        output = process.communicate(timeout=DEADLINE_S)[0]
        assert process.returncode == 0, f"{command}: {output}"
        return output

    def set(self, **variables):
        (self.folder / f"{self.name}.env").write_text(
            "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items()))

    def list_hosts(self, **addresses):
        (self.folder / f"{self.name}.hosts").write_text("127.0.0.1 localhost\n" + "".join(
            f"{address} {name}\n" for name, address in addresses.items()))

    def bring_up(self, device, addresses, mtu=1500):
        """A batch of packets would cross whole, whatever the MTU, but for gso_max_segs."""
        self.run("".join(f"ip address add {address} dev {device};" for address in addresses.split())
                 + f"ip link set {device} mtu {mtu} gso_max_segs 1 up")

    def dead_end(self, device, addresses, gateway=None):
        """An interface that leads to no other host."""
        self.run(f"ip link add {device} type veth peer name {device}-end;"
                 f"ip link set {device}-end addrgenmode none up")
        self.bring_up(device, addresses)
        if gateway:
            self.run(f"ip route add default via {gateway} dev {device}")

    def forward(self):
        self.run("cd /proc/sys/net; echo 1 >ipv4/ip_forward; echo 1 >ipv6/conf/all/forwarding")

    def filter(self, *rules, hook="input"):
        """Replaces the firewall."""
        need("nft", "nftables")
        self.run("nft " + shlex.quote(
            "flush ruleset; add table inet f;"
            f"add chain inet f c {{ type filter hook {hook} priority 0; }};"
            + "".join(f"add rule inet f c {rule};" for rule in rules)))

    def counted(self):
        """The packets that the firewall's first counter has seen."""
        return int(re.search(r"packets (\d+)", self.run("nft list ruleset"))[1])

    def sent(self, device):
        table = Path(f"/proc/{self.process.pid}/net/dev").read_text()
        return int(re.search(rf"\b{device}:(.*)", table)[1].split()[8])


def link(device, one, ones_addresses, other, others_addresses, mtu=1500):
    """The device has the same name on both hosts."""
    one.run(f"ip link add {device} type veth peer name {device} netns {other.process.pid}")
    one.bring_up(device, ones_addresses, mtu)
    other.bring_up(device, others_addresses, mtu)
    for host in one, other:
        wait_until(lambda: "state UP" in host.run(f"ip link show {device}"), lambda: device)


def open_tap(name):
    tunsetiff, tap_without_header = 0x400454ca, 0x1002
    tap = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tap, tunsetiff, struct.pack("16sH22x", name.encode(), tap_without_header))
    return tap


def relay(source, sink):
    while True:
        os.write(sink, os.read(source, 1 << 16))


class Job:
    """One rank on each host, started from the first."""

    def __init__(self, way, hosts, options, endless):
        choice, wrapper, self.library = way
        self.hosts, self.log, self.stop = hosts, hosts[0].folder / "log", hosts[0].folder / "stop"
        self.stop.unlink(missing_ok=True)
        if way is PROVIDER:
            built("PROVIDER")
        with self.log.open("w") as log:
            self.process = hosts[0].start(
                f"exec {built('PSM2_RUN')} {need('mpirun', 'openmpi-bin')} --allow-run-as-root "
                f"--bind-to none --mca plm_rsh_agent {ENTER} --mca plm_rsh_no_tree_spawn 1 "
                "--mca routed direct --mca mpi_yield_when_idle 1 --mca pml cm --mca btl self "
                f"--mca odls_base_sigkill_timeout 0 -x PSM2_IDENTIFY=1 {choice} {options} "
                f"--host {','.join(host.name for host in hosts)} {wrapper} {built('TALK')} "
                + str(self.stop) * endless, stdout=log)

    def close(self):
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(3)
        self.process.kill()
        self.process.wait()

    def output(self):
        return self.log.read_text(errors="replace")

    def summary(self):
        return re.sub(ROUND + "\n", "", self.output())

    def times(self):
        return [int(ms) for _, ms in re.findall(ROUND, self.output())]

    def wait_until(self, condition):
        def holds():
            has_ended = self.process.poll() is not None
            is_met = condition()
            assert is_met or not has_ended, f"the job has ended:\n{self.summary()}"
            return is_met

        wait_until(holds, self.summary)

    def wait_for_rounds(self, count=10):
        goal = len(self.times()) + count
        self.wait_until(lambda: len(self.times()) >= goal)

    def wait_for_text(self, text, count=1):
        self.wait_until(lambda: self.output().count(text) >= count)

    def wait_for_end(self):
        wait_until(lambda: self.process.poll() is not None, self.summary)
        return self.process.returncode

    def finish(self):
        self.stop.touch()
        assert self.wait_for_end() == 0, self.summary()
        output, ranks = self.summary(), len(self.hosts)
        assert output.count(f"of {ranks} passed") == ranks, output
        assert len(re.findall(rf"/{self.library}\S* on ", output)) == ranks, output
        print(f"{self.library}: the longest round took {max(self.times())} ms", flush=True)
        return output


class Case(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        if Path("/proc/self/uid_map").read_text().split()[2] == "1":
            skip("needs root")
        if subprocess.run("unshare --net ip link add type veth".split()).returncode:
            skip("needs the right to make veth links")

    def setUp(self):
        directory = evidence.scratch_directory()
        self.addCleanup(directory.cleanup)
        self.folder = Path(directory.name).resolve()
        self.a, self.b = self.host("a"), self.host("b")

    def host(self, name):
        host = Host(self.folder, name)
        self.addCleanup(host.close)
        return host

    def link_with_speed(self, device, mbit, *addresses):
        """Between a and b. Every veth claims 10 Gbit/s, but a tap claims what it is told."""
        if not Path("/dev/net/tun").exists():
            self.skipTest("needs /dev/net/tun")
        taps = []
        for host, address in zip((self.a, self.b), addresses):
            taps.append(open_tap(device))
            subprocess.run(f"ip link set {device} netns {host.process.pid}".split(), check=True)
            host.run(f"{need('ethtool', 'ethtool')} -s {device} speed {mbit} duplex full")
            host.bring_up(device, address)
        for source, sink in taps, taps[::-1]:
            cable = multiprocessing.get_context("fork").Process(target=relay, args=(source, sink))
            cable.start()
            self.addCleanup(cable.join)
            self.addCleanup(cable.kill)
        for tap in taps:
            os.close(tap)

    def need_ipv6(self):
        if not Path("/proc/net/if_inet6").exists():
            self.skipTest("needs IPv6")

    def start(self, way, *hosts, options="", endless=False):
        job = Job(way, hosts or (self.a, self.b), options, endless)
        self.addCleanup(job.close)
        return job

    def assert_works(self, *hosts, ways=(PSM2, PSM2_UNAIDED, PROVIDER), options=""):
        for way in ways:
            with self.subTest(way=way):
                job = self.start(way, *hosts, options=options)
                try:
                    job.finish()
                finally:
                    job.close()
