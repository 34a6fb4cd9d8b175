"""The judge of the model: Intel's libpsm2, unmodified, must run on it."""

import os
import shutil
import tempfile
from pathlib import Path

from harness import ModelTest, main

ALL_PATHS = "pio_packets sdma_packets tid_packets"
# Intel's library otherwise waits 160 ms before it looks into a loss.
HASTY = {"PSM2_ERRCHK_TIMEOUT": "10:40:2"}

# Options of the model, the environment, and the counters that must be above zero.
MATRIX = [(options, {}, ALL_PATHS) for options in [
    "--dma-rtail", "--header-size 64", "--credits 101", "--tid-unmap", "--no-hdrsupp",
    "--no-extended-psn", "--tid-pages 1", "--tid-pages 512", "--tids 64", "--units 2", "--lmc 2",
    "--sdma-ahg", "--no-multi-packet --eager-size 16384 --eager-count 256", "--mtu 4096",
    "--sdma-delay 300", "--no-static-rate", "--driver-minor 1", "--driver linux-5.4",
    "--driver linux-6.5", "--driver vendor-2024", "--units 2 --unit-down 0",
    "--driver linux-7.3 --iommu DMA-FQ",
]] + [
    ("", {"PSM2_SDMA": "0"}, "pio_packets tid_packets"),
    ("", {"PSM2_SDMA": "2"}, "sdma_packets tid_packets"),
    ("", {"PSM2_TID": "0"}, "pio_packets sdma_packets"),
    ("--no-sdma", {}, "pio_packets tid_packets"),
    ("--loss 200", HASTY, ALL_PATHS + " fault_loss flow_sequence_errors"),
    ("--fecn 20", HASTY, ALL_PATHS + " fault_fecn"),
    ("--fecn 20 --congestion-control --driver vendor-10.11", HASTY, ALL_PATHS + " becn_packets"),
    ("--halt 1000", HASTY, ALL_PATHS + " fault_halt resets"),
    ("--freeze 1000", HASTY, ALL_PATHS + " fault_freeze resets"),
    ("--link-drop 3000", HASTY, ALL_PATHS + " fault_link_drop resets"),
    ("--duplicate 100 --reorder 300", HASTY, ALL_PATHS + " fault_duplicate fault_reorder"),
    ("--eager-full 50", HASTY, ALL_PATHS + " dropped_eager_full"),
    ("--headers-full 500", HASTY, ALL_PATHS + " dropped_headers_full"),
]


def sharing(sharers):
    return {"PSM2_HFI_LOOPBACK": "1", "PSM2_RANKS_PER_CONTEXT": str(sharers), **HASTY}


class IntelTest(ModelTest):
    def setUp(self):
        library = Path(os.environ["TEST_SYSTEM_PSM2"])
        if not library.is_file() or b"anypsm" in library.read_bytes():
            self.skipTest("Intel's libpsm2 is not installed")

    def need(self, *programs):
        for program in programs:
            if not shutil.which(program):
                self.skipTest(f"{program} is not installed")

    def judge(self, options, env, counted, *command, **more):
        env = {"PSM2_DEVICES": "self,hfi", "LD_LIBRARY_PATH": "", **env}
        run = self.passes(options, *command, env=env, **more)
        self.assertEqual(run.counters["broken_rules"], 0, run.err)
        self.assertEqual([name for name in counted.split() if not run.counters[name]], [])
        return run

    def pingpong(self, options, env, counted):
        run = self.judge(options, env, counted, os.environ["TEST_PINGPONG"], "--check-all",
                         "--iterations", "20", "--time", "5")
        self.assertIn("All data verified.", run.out)

    def mpirun(self, options, env, counted, ranks, *program):
        self.need("mpirun", "NPopenmpi")
        if "PSM2_RANKS_PER_CONTEXT" in env:
            program = ("sh", "-c", 'LD_PRELOAD="$LD_PRELOAD:$TEST_ALIGNED_MALLOC" exec "$@"', "sh",
                       *program)
        with tempfile.TemporaryDirectory() as scratch:
            return self.judge(
                options, env, counted, "mpirun", "--allow-run-as-root", "--oversubscribe",
                "--bind-to", "none", "--mca", "oob_tcp_if_include", "lo", "--mca", "btl", "self",
                "--mca", "pml", "cm", "--mca", "mtl", "psm2", "-n", str(ranks), *program,
                cwd=scratch)

    def netpipe(self, options, env, counted):
        # The integrity run stops short of its limit, so the limit lies beyond 4 MiB.
        run = self.mpirun(options, env, counted, 2, "NPopenmpi", "-i", "-n", "5", "-u", "4194400")
        report = run.out + run.err
        self.assertRegex(report, r"419430\d bytes .* Integrity check passed")
        self.assertNotIn("Integrity check failed", report)


class PingPong(IntelTest):
    def test_default_device(self):
        self.pingpong("", {}, ALL_PATHS + " suppressed_headers")


class NetPipe(IntelTest):
    def test_default_device(self):
        self.netpipe("", {}, ALL_PATHS + " tid_invalidations")


class Sharing(IntelTest):
    def test_with_and_without_faults(self):
        self.need("mpirun", "NPopenmpi")
        for fault in "", "--loss 300", "--fecn 20", "--halt 2000", "--freeze 2000":
            with self.subTest(fault):
                self.netpipe(f"--procs-per-node 2 --contexts 1 {fault}", sharing(2),
                             ALL_PATHS + " shared_contexts" + (" faults" if fault else ""))

    def test_reads_shared_pages_first(self):
        self.netpipe("--procs-per-node 2 --contexts 1 --driver linux-6.5", sharing(2),
                     ALL_PATHS + " shared_contexts")

    def exercise(self, ranks, contexts):
        self.need(os.environ["TEST_EXERCISE"])
        run = self.mpirun(f"--procs-per-node {ranks} --contexts {contexts}",
                          {**sharing(ranks // contexts), "OMPI_MCA_mpi_yield_when_idle": "1",
                           "OMPI_MCA_osc": "pt2pt"},
                          ALL_PATHS, ranks, os.environ["TEST_EXERCISE"])
        self.assertEqual(run.counters["shared_contexts"], contexts)
        self.assertEqual(run.out.count("passed"), ranks)

    def test_four_on_two_contexts(self):
        self.exercise(4, 2)

    def test_eight_on_one_context(self):
        self.exercise(8, 1)


class Libfabric(IntelTest):
    def test_finds_the_adapter(self):
        self.need("fi_info")
        run = self.judge("", {"FI_PROVIDER": "psm2", "FI_PSM2_NAME_SERVER": "0"}, "", "fi_info")
        self.assertIn("domain: hfi1_0", run.out)


class PingPongMatrix(IntelTest):
    def test_variants_and_faults(self):
        for options, env, counted in MATRIX:
            with self.subTest(options, env=env):
                self.pingpong(options, env, counted)


class NetPipeMatrix(IntelTest):
    def test_variants_and_faults(self):
        self.need("mpirun", "NPopenmpi")
        for options, env, counted in MATRIX:
            with self.subTest(options, env=env):
                self.netpipe(options, env, counted)


if __name__ == "__main__":
    main()
