"""Runs one Open MPI job on the library and judges it.

The job inherits this script's environment, so a wrapper such as `psm2-model --` or `two-hosts`
goes in front of the script. Exits 77 if a program that it needs is missing.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

MIB = 1 << 20
DEADLINE_S = 180
SELECT_PSM2 = ["--mca", "pml", "cm", "--mca", "mtl", "psm2", "--mca", "btl", "self"]


def expect(holds, complaint):
    if not holds:
        sys.exit(f"FAILED: {complaint}")


def need(program, package):
    if not shutil.which(program):
        print(f"skipped: needs {program} (Debian package {package})")
        sys.exit(77)
    return shutil.which(program)


class NetPipe:
    def command(self, options, directory):
        # The integrity run's sizes are one more than a power of two, or than one and a half.
        return [need("NPopenmpi", "netpipe-openmpi"), "-i", "-n", "5", "-u", str(4 * MIB + 1)]

    def judge(self, options, directory, output):
        expect("Integrity check failed" not in output, "NetPIPE saw wrong data")
        sizes = re.findall(r"(\d+) bytes +\d+ times", output)
        expect(max(map(int, sizes), default=0) >= 4 * MIB, "NetPIPE stopped short of 4 MiB")
        expect(output.count("Integrity check passed") == len(sizes), "a size did not pass")


class Hpcc:
    def command(self, options, directory):
        rows = 2 if options.ranks % 2 == 0 and options.ranks > 2 else 1
        template = Path(__file__).with_name("hpccinf.txt").read_text()
        (directory / "hpccinf.txt").write_text(
            template.format(rows=rows, columns=options.ranks // rows))
        return [need("hpcc", "hpcc")]

    def judge(self, options, directory, output):
        report = (directory / "hpccoutf.txt").read_text()
        lines = report.splitlines()
        for line in "Success=1", f"CommWorldProcs={options.ranks}", "End of HPC Challenge tests.":
            expect(line in lines, f"hpcc did not report {line}:\n{report}")
        expect("FAILED" not in report, f"a part of hpcc failed:\n{report}")


class Exercise:
    def command(self, options, directory):
        if not options.program:
            print("skipped: needs mpicc at build time (Debian package libopenmpi-dev)")
            sys.exit(77)
        return [options.program] + (["multiple"] if options.thread_multiple else [])

    def judge(self, options, directory, output):
        for rank in range(options.ranks):
            expect(f"rank {rank} of {options.ranks} passed" in output, f"rank {rank} did not pass")


WORKLOADS = {"netpipe": NetPipe(), "hpcc": Hpcc(), "exercise": Exercise()}


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--psm2-run", required=True, help="the psm2-run to use")
    parser.add_argument("--library", required=True, help="the file that every rank must load")
    parser.add_argument("--program", help="the exercise's executable")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--form", choices=["outer", "inner", "alone"], default="outer",
                        help="psm2-run around mpirun, around each rank, or with no mpirun")
    parser.add_argument("--two-hosts", action="store_true", help="use both hosts of two-hosts")
    parser.add_argument("--select", choices=["psm2", "ob1"], help="name this to Open MPI")
    parser.add_argument("--thread-multiple", action="store_true")
    return parser.parse_args()


def launch_command(options, program):
    if options.form == "alone":
        return [options.psm2_run] + program
    mpirun = [need("mpirun", "openmpi-bin"), "-n", str(options.ranks), "--oversubscribe",
              "--tag-output", "--timeout", str(DEADLINE_S), "-x", "PSM2_IDENTIFY"]
    if "ASAN_OPTIONS" in os.environ:
        mpirun += ["-x", "ASAN_OPTIONS"]
    if options.two_hosts:
        mpirun += ["--host", f"host-a:{options.ranks // 2},host-b:{options.ranks // 2}"]
    mpirun += {"psm2": SELECT_PSM2, "ob1": ["--mca", "pml", "ob1"], None: []}[options.select]
    if options.form == "outer":
        return [options.psm2_run] + mpirun + program
    return mpirun + [options.psm2_run] + program


def run_job(options, program, directory):
    environment = dict(os.environ, PSM2_IDENTIFY="1", HOME=str(directory),
                       OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1")
    if options.two_hosts:
        environment.pop("PSM2_UDP_IFACE", None)
    else:
        environment.update(PSM2_UDP_IFACE="lo", OMPI_MCA_oob_tcp_if_include="lo",
                           OMPI_MCA_btl_tcp_if_include="lo")
    command = launch_command(options, program)
    print(" ".join(command), flush=True)
    job = subprocess.run(command, cwd=directory, env=environment, timeout=DEADLINE_S + 30,
                         stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                         stderr=subprocess.STDOUT, text=True, errors="replace")
    print(job.stdout, flush=True)
    expect(job.returncode == 0, f"exit status {job.returncode}")
    expect("-" * 70 not in job.stdout, "Open MPI printed a warning")
    return job.stdout


def judge_library(options, output):
    for rank in range(options.ranks):
        tag = "" if options.form == "alone" else rf"\[\d+,{rank}\]<stdout>:"
        identity = "\n".join(re.findall(rf"^{tag}(anypsm.*)", output, re.MULTILINE))
        files = {Path(word).resolve() for word in re.findall(r"/[^\s,;)]+", identity)}
        expect(Path(options.library).resolve() in files,
               f"rank {rank} did not identify {options.library}")


def link_counters():
    statistics = Path("/sys/class/net/eth0/statistics")
    counters = {name: int((statistics / name).read_text()) for name in ("rx_bytes", "tx_bytes")}
    names, values = (line.split()[1:] for line in Path("/proc/net/snmp").read_text().splitlines()
                     if line.startswith("Udp:"))
    return {**counters, **dict(zip(names, map(int, values)))}


def judge_link(options, before, after):
    grown = {name: after[name] - before[name] for name in after}
    print("host-a's counters grew by", grown)
    expect(min(grown["rx_bytes"], grown["tx_bytes"]) > 4 * MIB, "the data did not cross the link")
    used_udp = min(grown["InDatagrams"], grown["OutDatagrams"]) > 100
    expect(used_udp == (options.select != "ob1"), "the data took another transport")


def main():
    options = parse_options()
    workload = WORKLOADS[options.workload]
    before = link_counters() if options.two_hosts else None
    with tempfile.TemporaryDirectory(dir=".") as name:  # TMPDIR is not shared between hosts
        directory = Path(name).resolve()
        output = run_job(options, workload.command(options, directory), directory)
        workload.judge(options, directory, re.sub(r"\[\d+,\d+\]<std...>:", "", output))
    if options.select != "ob1":
        judge_library(options, output)
    if options.two_hosts:
        judge_link(options, before, link_counters())


if __name__ == "__main__":
    main()
