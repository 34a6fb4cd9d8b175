"""Each packaged MPI under plain psm2-run, which leads it to the libfabric provider."""

import os
import re
import shutil
import unittest
from pathlib import Path

import evidence
import launch
from evidence import MIB, need, skip
from launch import PSM2_RUN, UNUSED, Case, by_dlopen

PROVIDER = launch.provider()
HOSTS = "host-a", "host-b"
HYDRA_BY_ON_HOST = "-launcher", "rsh", "-launcher-exec", "on-host"


def counted(output, transport, counter):
    """The sum over all endpoints, with PSM2_COUNTERS."""
    return sum(map(int, re.findall(rf" {transport}:.*? {counter}=(\d+)", output)))


class Jobs(Case):
    """A subclass gives launcher(), and the folders of its MPI."""

    variables = {}

    def start(self, *command, **variables):
        return super().start(*command, **{"PSM2_IDENTIFY": "1", "PSM2_COUNTERS": "1",
                                          **self.variables, **variables})

    def program(self, name):
        self.output("cc", "-O1", Path(__file__).with_name(f"{name}.c"), "-o", name,
                    f"-I{self.headers}", f"-L{self.libraries}", f"-Wl,-rpath,{self.libraries}",
                    "-lmpi")
        return self.home / name

    def by_dlopen(self, then=""):
        return by_dlopen(self.libraries / "libmpi.so", then)

    def assert_on_provider(self, output, hosts, ranks):
        opened = set(re.findall(r"\((/\S*-fi\.so)\) on (\S+), pid (\d+):", output))
        self.assertCountEqual([(Path(file).resolve(), host) for file, host, pid in opened],
                              [(PROVIDER.resolve(), host) for host in HOSTS[:hosts]]
                              * (ranks // hosts), output)
        self.assertNotIn(UNUSED, output)

    def assert_passed(self, output, ranks):
        for rank in range(ranks):
            self.assertIn(f"rank {rank} of {ranks} passed", output)

    def assert_told(self, reason, *options, **variables):
        output = self.output(PSM2_RUN, *self.launcher(2, 2), *options, *self.by_dlopen(),
                             **variables)
        self.assertEqual(output.count(UNUSED), 1, output)
        self.assertRegex(output, f"{UNUSED}: .*{reason}")
        self.assertNotIn(PROVIDER.name, output)


class EveryMpi(Jobs):
    uses_us_within_a_host = True
    messages_on_provider = ()  # the options that this takes

    def assert_exercised(self, hosts, *launcher):
        output = self.output(*launcher, self.program("exercise"), "multiple")
        self.assert_passed(output, 4)
        self.assert_on_provider(output, hosts, 4)
        for transport, is_used in ("shm", self.uses_us_within_a_host), ("network", hosts == 2):
            self.assertEqual(counted(output, transport, "sent_bytes") > 4 * MIB, is_used, output)
            self.assertEqual(counted(output, transport, "active_sent") > 10, is_used, output)

    def test_messages_and_windows_with_psm2_run_in_front(self):
        for hosts in 1, 2:
            self.assert_exercised(hosts, PSM2_RUN, *self.launcher(hosts, 4))

    def test_messages_and_windows_with_psm2_run_behind(self):
        for hosts in 1, 2:
            self.assert_exercised(hosts, *self.launcher(hosts, 4), "env", "PSM2_IDENTIFY=1",
                                  "PSM2_COUNTERS=1", PSM2_RUN)

    def test_an_mpi_that_is_loaded_late(self):
        output = self.output(PSM2_RUN, *self.launcher(2, 2), *self.messages_on_provider,
                             *self.by_dlopen("os.system('env | grep ^PSM2_ON')"))
        self.assert_on_provider(output, 2, 2)
        self.assertEqual(output.count("PSM2_ON_PEER_LOST=abort"), 2, output)

    def test_with_a_key_it_encrypts_or_ends(self):
        job = PSM2_RUN, "--encrypt", *self.launcher(2, 2), *self.messages_on_provider
        output = self.output(*job, *self.by_dlopen())
        self.assertEqual(set(re.findall(r"-fi\.so\) on (\S+), .*, encrypted", output)), set(HOSTS))
        if not self.messages_on_provider:
            self.assertIn("It ends here", self.failure(*job, *self.by_dlopen(), FI_PROVIDER="tcp"))

    def test_a_silent_peer_ends_the_job(self):
        need("nft", "nftables")
        self.addCleanup(self.output, "on-host", "host-b", "nft flush ruleset")
        self.addCleanup(self.output, "nft", "flush", "ruleset")
        drop = launch.firewall("drop")  # on both, or the first to give up would tell the other
        errors = self.home / "errors"  # MVAPICH's mpiexec may die before it has forwarded them
        self.failure(PSM2_RUN, *self.launcher(2, 2), *self.messages_on_provider,
                     "sh", "-c", 'exec "$@" 2>>"$0"', errors, self.program("interlude"),
                     f"{drop} && {launch.on_host_b(drop)}", FI_ANYPSM_PEER_TIMEOUT="2s")
        self.assertRegex(errors.read_text(), "lost .* it was silent")

    def test_merely_installed_it_takes_over_nothing(self):
        output = self.output(*self.launcher(1, 2), *self.installed_beside_the_others(),
                             *self.by_dlopen())
        self.assertNotIn("anypsm", output)

    def test_the_manuals_settings_need_no_psm2_run(self):
        output = self.output(*self.launcher(2, 4), "env", "PSM2_IDENTIFY=1", "FI_PROVIDER=anypsm",
                             f"FI_PROVIDER_PATH={PROVIDER.parent}", *self.manuals_settings,
                             self.program("exercise"), "multiple")
        self.assert_passed(output, 4)
        self.assert_on_provider(output, 2, 4)

    def installed_beside_the_others(self):
        folder = self.home / "providers"
        folder.mkdir()
        for provider in PROVIDER, *self.libraries.glob("lib*-fi.so"):
            (folder / provider.name).symlink_to(provider)
        return "env", f"FI_PROVIDER_PATH={folder}", "MPIR_CVAR_CH4_NETMOD=ofi", *self.any_provider


class AnyOpenMpi(EveryMpi):
    manuals_settings = ("OMPI_MCA_pml=cm", "OMPI_MCA_mtl=ofi", "OMPI_MCA_btl=self,ofi",
                        "OMPI_MCA_osc=sm,rdma", "OMPI_MCA_osc_rdma_network_max_amo=0")
    any_provider = "OMPI_MCA_mtl=ofi", "OMPI_MCA_btl=self,tcp,ofi"

    def launcher(self, hosts, ranks):
        slots = ",".join(f"{host}:{ranks // hosts}" for host in HOSTS[:hosts])
        return (self.mpirun, "--bind-to", "none", "--mca", "mpi_yield_when_idle", "1", "-n",
                str(ranks), "--host", slots)


class OpenMpi(AnyOpenMpi):
    messages_on_provider = "--mca", "mtl", "ofi"

    @classmethod
    def setUpClass(cls):
        cls.mpirun = launch.mpirun()

    def program(self, name):
        return launch.built(name.upper())

    def by_dlopen(self, then=""):
        return by_dlopen("libmpi.so.40", then)

    def installed_beside_the_others(self):
        return "env", f"FI_PROVIDER_PATH={PROVIDER.parent}", *self.any_provider

    def test_the_users_choice_wins(self):
        job = PSM2_RUN, *self.launcher(2, 2)
        multiple = by_dlopen("libmpi.so.40", level=3)
        self.assert_on_provider(self.output(*job, *multiple), 2, 2)
        for options, variables in [
            ((), {"FI_PROVIDER": "psm2"}),
            (("--mca", "pml", "ob1"), {}),
            (("--mca", "btl_ofi_provider_include", "psm2"), {}),
            (("--tune", self.write("tune", "--mca btl self,tcp\n")), {}),
            ((), {"OMPI_MCA_mca_base_param_files": self.write("own", "btl = ^ofi,openib,uct\n")}),
        ]:
            self.assertNotIn(PROVIDER.name, self.output(*job, *options, *multiple, **variables))

    def test_a_window_is_right_or_refused_on_three_hosts(self):
        def job(slots):
            return self.start(PSM2_RUN, self.mpirun, "--bind-to", "none", "--mca", "plm_rsh_agent",
                              Path(evidence.__file__).with_name("as-host"), "--mca",
                              "plm_rsh_no_tree_spawn", "1", "--mca", "mpi_yield_when_idle", "1",
                              "--host", slots, self.program("exercise"), "multiple")

        self.assert_passed(self.finish(job("x:2,y:2,z:1")), 5)
        release = re.search(r"(\d+)\.(\d+)\.(\d+)", self.output(self.mpirun, "--version"))
        is_fixed = tuple(map(int, release.groups())) >= (4, 1, 5)
        self.assertIn("rank 0 of 4 passed" if is_fixed else "refusing a window of 4 ranks on 3",
                      self.finish(job("x:2,y:1,z:1"), succeeds=is_fixed))

    def test_without_the_provider_all_is_as_before(self):
        psm2_run = self.install(self.home / "prefix")
        shutil.rmtree(next(self.home.glob("prefix/**/libfabric")))
        output = self.output(psm2_run, *self.launcher(2, 2), *by_dlopen("libmpi.so.40", level=3))
        self.assertEqual(re.findall(r"/(lib[^/]*)\) on host", output), ["libpsm2.so.2"] * 2, output)


class OpenMpi5(AnyOpenMpi):
    @classmethod
    def setUpClass(cls):
        cls.mpirun = Path(launch.mpirun5())
        root = cls.mpirun.parent.parent
        cls.headers, cls.libraries = root / "include", root / "lib"

    def test_the_users_choice_wins(self):
        self.assert_told("FI_PROVIDER=tcp; remove that", FI_PROVIDER="tcp")
        self.assert_told("pml=ob1", "--mca", "pml", "ob1")
        self.assert_told(r"mtl=\^ofi", "--mca", "mtl", "^ofi")
        self.assert_told("--with-ft", "--with-ft", "ulfm")

    def test_a_pml_that_wins_unasked_is_named(self):
        self.assertRegex(self.output(PSM2_RUN, *self.launcher(1, 2), "--mca", "pml_ob1_priority",
                                     "100", *self.by_dlopen()), "preferred another PML.*mtl ofi")


class Hydra(Jobs):
    """MPICH and the MPIs that descend from it."""

    @classmethod
    def find(cls, name):
        cls.root = launch.mpich_root(name)
        cls.headers, cls.libraries = cls.root / "include", cls.root / "lib"

    def launcher(self, hosts, ranks):
        return (self.root / "bin/mpiexec", *HYDRA_BY_ON_HOST, "-hosts", ",".join(HOSTS[:hosts]),
                "-ppn", str(ranks // hosts), "-n", str(ranks))

    @classmethod
    def find_intel_mpi(cls):
        cls.root, cls.variables = launch.intel_root(), launch.intel_variables()
        cls.libraries = cls.root / "lib"


class Mpich(Hydra, EveryMpi):
    uses_us_within_a_host = False
    manuals_settings = "MPIR_CVAR_CH4_NETMOD=ofi",
    any_provider = ()

    @classmethod
    def setUpClass(cls):
        cls.find("MPICH")

    def test_the_users_choice_wins(self):
        self.assert_told("netmod ucx", MPIR_CVAR_CH4_NETMOD="ucx")
        self.assert_told("netmod ucx", MPICH_CH4_NETMOD="ucx")
        self.assert_told("FI_PROVIDER=tcp", FI_PROVIDER="tcp", MPIR_CVAR_CH4_NETMOD="ofi")

    def test_a_program_that_no_launcher_starts(self):
        self.assert_on_provider(self.output(PSM2_RUN, *self.by_dlopen()), 1, 1)


class Mvapich(Mpich):
    @classmethod
    def setUpClass(cls):
        cls.find("MVAPICH")


class IntelMpi(Mpich):
    uses_us_within_a_host = True
    manuals_settings = "I_MPI_FABRICS=ofi",

    @classmethod
    def setUpClass(cls):
        cls.find("MPICH")  # for its header, as the runtime of Intel MPI has none
        cls.find_intel_mpi()

    def test_the_users_choice_wins(self):
        for name in "FI_PROVIDER", "I_MPI_OFI_PROVIDER":
            self.assert_told(f"{name}=tcp", **{name: "tcp"})
        job = PSM2_RUN, *self.launcher(1, 2), self.program("exercise")
        for variables in {"I_MPI_FABRICS": "shm:ofi"}, {"FI_PROVIDER": "psm2"}:
            output = self.output(*job, **variables)
            self.assertEqual(PROVIDER.name in output, "FI_PROVIDER" not in variables, output)
            self.assertLess(counted(output, "shm", "sent_bytes"), MIB, output)

    def test_its_own_variable_may_name_the_provider(self):
        self.assert_on_provider(self.output(PSM2_RUN, *self.launcher(2, 2), *self.by_dlopen(),
                                            I_MPI_OFI_PROVIDER="anypsm"), 2, 2)


class Large(Hydra):
    """Two ranks, on one host and on two, which must give the provider much data."""

    deadline_s = 400

    def outputs(self, least_bytes, *program):
        for hosts, transport in (1, "shm"), (2, "network"):
            output = self.output(PSM2_RUN, *self.launcher(hosts, 2), *program)
            self.assert_on_provider(output, hosts, 2)
            self.assertGreaterEqual(counted(output, transport, "sent_bytes"), least_bytes, output)
            yield output


class Benchmarks(Large):
    @classmethod
    def setUpClass(cls):
        cls.find_intel_mpi()

    def assert_complete(self, name, least):
        for output in self.outputs(16 * MIB, self.root / "bin" / name, "-iter", "3", "-msglog",
                                   "0:20"):
            self.assertGreaterEqual(output.count("# Benchmarking "), least, output)
            self.assertGreaterEqual(len(re.findall(r"(?m)^ +1048576 ", output)), least - 2, output)
            self.assertIn("All processes entering MPI_Finalize", output)

    def test_imb_mpi1(self):
        self.assert_complete("IMB-MPI1", 17)

    def test_imb_rma(self):
        self.assert_complete("IMB-RMA", 17)


class HugeOnMpich(Large):
    variables = {"MPIR_CVAR_NOLOCAL": "1"}

    @classmethod
    def setUpClass(cls):
        cls.find("MPICH")
        if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < 12000 * MIB:
            skip("needs 12 GiB of memory")

    def test_4100_mib_arrive_whole(self):
        for output in self.outputs(4100 * MIB, self.program("huge")):
            self.assert_passed(output, 2)


class HugeOnIntelMpi(HugeOnMpich):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.find_intel_mpi()


class PlainPrograms(Case):
    @classmethod
    def setUpClass(cls):
        cls.fi_info = need("fi_info", "libfabric-bin")

    def providers(self, *command, **variables):
        return set(re.findall(r"(?m)^provider: (\S+)", self.output(*command, **variables)))

    def test_the_provider_answers_only_to_its_name(self):
        self.assertEqual(self.providers(PSM2_RUN, self.fi_info, "-p", "anypsm"), {"anypsm"})
        self.assertEqual(self.providers(PSM2_RUN, self.fi_info, FI_PROVIDER="tcp,anypsm")
                         & {"tcp", "anypsm"}, {"tcp", "anypsm"})
        offered = self.providers(PSM2_RUN, self.fi_info, PMI_RANK="0")
        self.assertNotIn("anypsm", offered)
        self.assertLessEqual(self.providers(self.fi_info), offered)

    def test_the_users_folder_is_still_searched(self):
        self.output(need("cc", "gcc"), "-shared", "-fPIC", "-o", "libother-fi.so", self.write(
            "other.c", '#include <stdio.h>\nvoid *fi_prov_ini(void) { puts("other"); return 0; }'))
        for variable in "FI_PROVIDER_PATH", "LD_LIBRARY_PATH":
            output = self.output(PSM2_RUN, self.fi_info, "-p", "anypsm", **{variable: self.home})
            self.assertIn("other", output.splitlines())
            self.assertIn("provider: anypsm", output)


if __name__ == "__main__":
    unittest.main()
