"""Runs Intel MPI on libfabric's psm2 provider, inside loopback-only, and judges it.

It is found through I_MPI_ROOT, or else beside IMB-MPI1 in PATH.
"""

import argparse
import os
import re
import shutil
import sys
from pathlib import Path

import evidence
from evidence import expect, skip

RANKS = 2
BENCHMARKS = "PingPong Exchange Allreduce Alltoall Bcast".split()


def find_root():
    root = Path(os.environ.get("I_MPI_ROOT") or Path(shutil.which("IMB-MPI1") or "/").parent.parent)
    if not (root / "bin/impi_info").exists():
        skip("needs Intel MPI (conda-forge's impi_rt) at I_MPI_ROOT or in PATH")
    return root


def choose_libfabric(options, root):
    if options.libfabric == "own":
        return {"LD_LIBRARY_PATH": root / "lib", "FI_PROVIDER_PATH": root / "lib"}
    evidence.need_psm2_provider()
    return {"I_MPI_OFI_LIBRARY": options.system_libfabric, "FI_PROVIDER_PATH": ""}


def run(options, root, program, one_sided=False):
    variables = {**evidence.environment_over(options), **choose_libfabric(options, root),
                 "I_MPI_ROOT": root, "I_MPI_FABRICS": "ofi", "I_MPI_PIN": "0", "I_MPI_DEBUG": "1"}
    output = evidence.finish(evidence.start(
        [options.psm2_run, root / "bin/mpiexec", "-n", str(RANKS), *program], variables))
    version = re.search(r"libfabric version: (\S+)", output)
    expect(version and ("impi" in version[1]) == (options.libfabric == "own"),
           "another libfabric was loaded")
    evidence.judge_library(output, options.library, RANKS)
    evidence.judge_transport(output, options.over, RANKS, one_sided)
    return output


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libfabric", choices=["system", "own"])
    parser.add_argument("--system-libfabric", required=True, help="its libfabric.so.1")
    evidence.add_options(parser)
    options = parser.parse_args()
    root = find_root()

    exercise = [sys.executable, Path(__file__).with_name("intel_exercise.py"),
                root / "lib/libmpi.so.12"]
    evidence.judge_ranks_passed(run(options, root, exercise, one_sided=True), RANKS)

    output = run(options, root, [root / "bin/IMB-MPI1", "-iter", "2", "-msglog", "0:20",
                                 *BENCHMARKS])
    expect(len(re.findall(r"^ +1048576 ", output, re.MULTILINE)) == len(BENCHMARKS),
           "a benchmark stopped short of 1 MiB")


if __name__ == "__main__":
    main()
