"""Runs one Open MPI job on the library and judges it.

The job inherits this script's environment, so a wrapper such as `psm2-model --` or `two-hosts`
goes in front of the script. Exits 77 if a program that it needs is missing.
"""

import argparse
import os
import re
import sys
from pathlib import Path

import evidence
from evidence import MIB, expect, need, skip

SELECTIONS = {
    "psm2": {"pml": "cm", "mtl": "psm2", "btl": "self"},
    "ofi": {"pml": "cm", "mtl": "ofi", "btl": "self"},
    "ofi+ofi": {"pml": "cm", "mtl": "ofi", "btl": "self,ofi", "osc": "sm,rdma"},
    "psm2+ofi": {"pml": "cm", "mtl": "psm2", "btl": "self,ofi", "osc": "sm,rdma"},
    "provider": {"mtl": "ofi"},
    "ob1": {"pml": "ob1"},
}


class NetPipe:
    def command(self, options, directory):
        # The integrity run's sizes are one more than a power of two, or than one and a half.
        command = [need("NPopenmpi", "netpipe-openmpi"), "-i", "-n", "5", "-u", str(4 * MIB + 1)]
        return command if options.ranks == 2 else preloading(options.pairs, command)

    def judge(self, options, directory, output):
        expect("Integrity check failed" not in output, "NetPIPE saw wrong data")
        sizes = [int(size) for size in re.findall(r"(\d+) bytes +\d+ times", output)]
        expect(sizes.count(4 * MIB + 1) == options.ranks // 2, "NetPIPE stopped short of 4 MiB")
        expect(output.count("Integrity check passed") == len(sizes), "a size did not pass")


class Hpcc:
    def command(self, options, directory):
        rows = 2 if options.ranks % 2 == 0 and options.ranks > 2 else 1
        template = Path(__file__).with_name("hpccinf.txt").read_text()
        (directory / "hpccinf.txt").write_text(
            template.format(rows=rows, columns=options.ranks // rows))
        command = [need("hpcc", "hpcc")]
        return command if options.ranks <= 4 else preloading(options.in_order, command)

    def judge(self, options, directory, output):
        report = (directory / "hpccoutf.txt").read_text()
        lines = report.splitlines()
        for line in "Success=1", f"CommWorldProcs={options.ranks}", "End of HPC Challenge tests.":
            expect(line in lines, f"hpcc did not report {line}:\n{report}")
        expect("FAILED" not in report, f"a part of hpcc failed:\n{report}")
        for part in "MPIRandomAccess", "MPIRandomAccess_LCG":  # which pass with 1% of words wrong
            expect(f"{part}_Errors=0" in lines, f"{part} lost updates:\n{report}")


class Exercise:
    def command(self, options, directory):
        return [built(options.program)] + (["multiple"] if options.thread_multiple else [])

    def judge(self, options, directory, output):
        evidence.judge_ranks_passed(output, options.ranks)


class Persistent(Exercise):
    def command(self, options, directory):
        return [built(options.persistent)]


class PersistentByDlopen(Exercise):
    """Loads libmpi with RTLD_LOCAL, as an interpreter's extension does."""

    def command(self, options, directory):
        script = "import ctypes, sys; sys.exit(ctypes.CDLL(sys.argv[1]).main(0, None))"
        return [sys.executable, "-c", script, built(options.module)]


WORKLOADS = {"netpipe": NetPipe(), "hpcc": Hpcc(), "exercise": Exercise(),
             "persistent": Persistent(), "persistent-dlopen": PersistentByDlopen()}


def built(path):
    return path or skip("needs mpicc at build time (Debian package libopenmpi-dev)")


def preloading(library, command):
    return ["sh", "-c", 'LD_PRELOAD="$LD_PRELOAD:$0" exec "$@"', built(library)] + command


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    evidence.add_options(parser)
    parser.add_argument("--program", help="the exercise's executable")
    parser.add_argument("--pairs", help="the library built from pairs.c")
    parser.add_argument("--in-order", help="the library built from in_order.c")
    parser.add_argument("--persistent", help="the executable built from persistent.c")
    parser.add_argument("--module", help="the library built from persistent.c")
    parser.add_argument("--provider", help="the libfabric provider, if it was built")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--form", choices=["outer", "inner", "alone"], default="outer",
                        help="psm2-run around mpirun, around each rank, or with no mpirun")
    parser.add_argument("--two-hosts", action="store_true", help="use both hosts of two-hosts")
    parser.add_argument("--select", choices=SELECTIONS, help="name these to Open MPI, as MTL+BTL")
    parser.add_argument("--thread-multiple", action="store_true")
    parser.add_argument("--install", nargs=2, metavar=("CMAKE", "BUILD"),
                        help="install that build in a scratch prefix, and use it from there")
    options = parser.parse_args()
    options.btl_ofi = (options.select or "").endswith("+ofi")
    return options


def install(options, prefix):
    cmake, build = options.install
    evidence.finish(evidence.start([cmake, "--install", build, "--prefix", prefix], {}))
    options.psm2_run, options.library = (prefix / Path(path).relative_to(build)
                                         for path in (options.psm2_run, options.library))


def launch_command(options, program):
    if options.form == "alone":
        return [options.psm2_run] + program
    mpirun = [need("mpirun", "openmpi-bin"), "-n", str(options.ranks), "--oversubscribe",
              "--bind-to", "none", "--timeout", str(evidence.DEADLINE_S), "-x", "PSM2_IDENTIFY"]
    if "ASAN_OPTIONS" in os.environ:
        mpirun += ["-x", "ASAN_OPTIONS"]
    if options.btl_ofi:  # which osc rdma uses only between what it takes for two hosts
        mpirun += ["--mca", "plm_rsh_agent", str(Path(evidence.__file__).with_name("as-host"))]
    if options.btl_ofi or options.two_hosts:
        mpirun += ["--host", f"host-a:{options.ranks // 2},host-b:{options.ranks // 2}"]
    for framework, components in SELECTIONS.get(options.select, {}).items():
        mpirun += ["--mca", framework, components]
    if options.form == "outer":
        return [options.psm2_run] + mpirun + program
    return mpirun + [options.psm2_run] + program


def run_job(options, program, directory):
    variables = {"PSM2_IDENTIFY": "1", "HOME": directory, "FI_PSM2_NAME_SERVER": "0",
                 "OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    if options.two_hosts:
        os.environ.pop("PSM2_UDP_IFACE", None)
    else:
        variables.update(PSM2_UDP_IFACE="lo", OMPI_MCA_oob_tcp_if_include="lo",
                         OMPI_MCA_btl_tcp_if_include="lo")
    if options.over:
        variables.update(evidence.environment_over(options))
    output = evidence.finish(
        evidence.start(launch_command(options, program), variables, cwd=directory))
    expect("-" * 70 not in output, "Open MPI printed a warning")
    return output


def libraries_in_use(options):
    """psm2-run leads to the provider, unless --over has chosen libfabric's psm2."""
    if options.over or not options.provider:
        return [options.library]
    if options.select == "provider":
        return [options.provider]
    return [options.library] + [options.provider] * options.thread_multiple


def judge_link(options, before, after):
    grown = {name: after[name] - before[name] for name in after}
    print("host-a's counters grew by", grown)
    expect(min(grown["rx_bytes"], grown["tx_bytes"]) > 4 * MIB, "the data did not cross the link")
    used_udp = min(grown["InDatagrams"], grown["OutDatagrams"]) > 100
    expect(used_udp == (options.select != "ob1"), "the data took another transport")


def main():
    options = parse_options()
    workload = WORKLOADS[options.workload]
    if "ofi" in (options.select or ""):
        evidence.need_psm2_provider()
    before = evidence.network_counters("eth0") if options.two_hosts else None
    with evidence.scratch_directory() as name:
        directory = Path(name)
        if options.install:
            install(options, directory / "prefix")
        output = run_job(options, workload.command(options, directory), directory)
        workload.judge(options, directory, output)
        if options.select != "ob1":
            evidence.judge_libraries(output, libraries_in_use(options), options.ranks,
                                     1 + options.btl_ofi)
    if options.over:
        evidence.judge_transport(output, options.over, options.ranks, one_sided=options.btl_ofi)
    if options.two_hosts:
        judge_link(options, before, evidence.network_counters("eth0"))


if __name__ == "__main__":
    main()
