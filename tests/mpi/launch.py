"""What the tests of launching share. They run inside two-hosts, on host-a."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import unittest
from pathlib import Path

import evidence
from evidence import need, skip

PSM2_RUN, LIBRARY = (Path(os.environ[f"TEST_{name}"]) for name in ("PSM2_RUN", "LIBRARY"))
DEADLINE_S = 60
BOTH_HOSTS = "--host", "host-a,host-b"
# mpirun prints this if the shell that it forks is quicker than it is.
LAUNCH_RACE = r".* plm:[rs]sh: Warning: setpgid.*\n"
UNUSED = "did not use anypsm"


def built(name):
    return os.environ.get(f"TEST_{name}") or skip(
        "needs mpicc at build time (Debian package libopenmpi-dev)")


def mpirun():
    return need("mpirun", "openmpi-bin")


def mpirun5():
    return os.environ.get("ANYPSM_MPIRUN5") or skip(
        "needs ANYPSM_MPIRUN5, the path of Open MPI 5's mpirun")


def intel_root():
    return Path(os.environ.get("I_MPI_ROOT") or skip(
        "needs Intel MPI (conda-forge's impi_rt) at I_MPI_ROOT"))


def intel_variables():
    libraries = intel_root() / "lib"
    return {"LD_LIBRARY_PATH": libraries, "FI_PROVIDER_PATH": libraries, "I_MPI_PIN": "0",
            "FI_PSM2_NAME_SERVER": "0"}


def mpich_root(name):
    return Path(os.environ.get(f"ANYPSM_{name}_ROOT") or skip(
        f"needs conda-forge's {name.lower()} at ANYPSM_{name}_ROOT"))


def provider():
    return Path(os.environ.get("TEST_PROVIDER") or skip(
        "needs libfabric at build time (Debian package libfabric-dev)"))


def by_dlopen(library, then="", level=0):
    """An MPI program that loads its MPI with RTLD_LOCAL, and finds each call in that alone."""
    return [sys.executable, "-c", "import ctypes, os, sys; mpi = ctypes.CDLL(sys.argv[1]); "
            f"assert mpi.MPI_Init_thread(None, None, {level}, ctypes.byref(ctypes.c_int())) == 0; "
            f"assert mpi.MPI_Finalize() == 0\n{then}", library]


def on_host_b(command):
    return f"on-host host-b {shlex.quote(command)}"


def firewall(*rules):
    return "nft " + shlex.quote(
        "add table ip f; add chain ip f c { type filter hook input priority 0; }; "
        + "; ".join(f"add rule ip f c meta l4proto udp {rule}" for rule in rules))


class Case(unittest.TestCase):
    deadline_s = DEADLINE_S

    def setUp(self):
        directory = evidence.scratch_directory()
        self.addCleanup(directory.cleanup)
        self.home = Path(directory.name).resolve()

    def start(self, *command, **variables):
        inherited = {name: value for name, value in os.environ.items()
                     if not name.startswith(("PSM2_", "HFI_", "FI_"))}
        process = subprocess.Popen(
            command, cwd=self.home, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT, text=True, errors="replace",
            env={**inherited, "HOME": self.home, "OMPI_ALLOW_RUN_AS_ROOT": "1",
                 "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1", "OMPI_MCA_rmaps_base_oversubscribe": "1",
                 "OMPI_MCA_odls_base_sigkill_timeout": "0",
                 "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe", **variables})
        self.addCleanup(process.stdout.close)
        self.addCleanup(process.wait, DEADLINE_S)
        self.addCleanup(process.terminate)
        return process

    def finish(self, process, succeeds=True):
        try:
            output = process.communicate(timeout=self.deadline_s)[0]
        except subprocess.TimeoutExpired as late:
            self.fail(f"out of time:\n{(late.output or b'').decode(errors='replace')}")
        self.assertEqual(process.returncode == 0, succeeds, output)
        return re.sub(LAUNCH_RACE, "", output)

    def output(self, *command, **variables):
        return self.finish(self.start(*command, **variables))

    def failure(self, *command, **variables):
        return self.finish(self.start(*command, **variables), succeeds=False)

    def write(self, name, text):
        (self.home / name).write_text(text)
        return self.home / name

    def install(self, prefix):
        """Copies psm2-run and its libraries to a prefix, and returns the new psm2-run."""
        root = os.path.commonpath([PSM2_RUN, LIBRARY])
        program, libraries = (prefix / path.relative_to(root)
                              for path in (PSM2_RUN, LIBRARY.parent))
        shutil.copytree(LIBRARY.parent, libraries, symlinks=True)
        program.parent.mkdir(parents=True, exist_ok=True)
        return Path(shutil.copy(PSM2_RUN, program))

    def assert_on_library(self, output, hosts):
        """With PSM2_IDENTIFY, ranks on just these hosts must have used this library."""
        opened = re.findall(r"anypsm .*? \((/.*)\) on (\S+), pid \d+:", output)
        self.assertCountEqual([(Path(file).resolve(), host) for file, host in opened],
                              [(LIBRARY.resolve(), host) for host in hosts], output)
        self.assertNotIn(UNUSED, output)
