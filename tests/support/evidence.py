"""How the tests of real clients tell which library and transport carried a job's data."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

MIB = 1 << 20
DEADLINE_S = 180
# The shm runs have the network too, as a user's would, and must leave it unused.
DEVICES = {"shm": "self,shm,hfi", "udp": "self,hfi"}


def expect(holds, complaint):
    if not holds:
        sys.exit(f"FAILED: {complaint}")


def skip(reason):
    print(f"skipped: {reason}")
    sys.exit(77)


def need(program, package):
    return shutil.which(program) or skip(f"needs {program} (Debian package {package})")


def need_psm2_provider():
    listing = subprocess.run([need("fi_info", "libfabric-bin"), "--list"], check=True,
                             capture_output=True, text=True)
    if "psm2:" not in listing.stdout.split():
        skip("needs a libfabric with the psm2 provider")


def add_options(parser):
    parser.add_argument("--psm2-run", required=True, help="the psm2-run to use")
    parser.add_argument("--library", required=True, help="the file that every rank must load")
    parser.add_argument("--tally", required=True, help="the library built from tally.c")
    parser.add_argument("--over", choices=DEVICES,
                        help="inside loopback-only, the transport that must carry the data")


def environment_over(options):
    return {"PSM2_IDENTIFY": "1", "PSM2_DEVICES": DEVICES[options.over], "PSM2_HAL": "udp",
            "PSM2_UDP_IFACE": "lo", "FI_PROVIDER": "psm2", "FI_PSM2_NAME_SERVER": "0",
            "LD_PRELOAD": options.tally}


def scratch_directory():
    return tempfile.TemporaryDirectory(dir=os.getcwd())  # TMPDIR is not shared between hosts


def start(command, variables, **more):
    print(*command, flush=True)
    return subprocess.Popen(command, env={**os.environ, **variables}, stdin=subprocess.DEVNULL,
                            stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
                            errors="replace", **more)


def finish(process):
    """Returns the output of a process, which must end well."""
    try:
        output = process.communicate(timeout=DEADLINE_S + 30)[0]
    except subprocess.TimeoutExpired as late:
        process.terminate()
        sys.exit(f"{(late.output or b'').decode(errors='replace')}\nFAILED: out of time")
    print(output, flush=True)
    expect(process.returncode == 0, f"exit status {process.returncode}")
    return output


def judge_ranks_passed(output, ranks):
    for rank in range(ranks):
        expect(f"rank {rank} of {ranks} passed" in output, f"rank {rank} did not pass")


def judge_library(output, library, ranks, endpoints=1):
    judge_libraries(output, [library], ranks, endpoints)


def judge_libraries(output, libraries, ranks, endpoints=1):
    """Every rank must have opened at least so many endpoints, all in these libraries."""
    opened = re.findall(r"anypsm \S+ \((.*)\) on (\S+, pid \d+):", output)
    processes = [process for file, process in opened]
    expect({Path(file).resolve() for file, process in opened} ==
           {Path(file).resolve() for file in libraries}, f"the ranks did not identify {libraries}")
    expect(len(set(processes)) == ranks, f"{len(set(processes))} ranks used the library")
    expect(min(map(processes.count, processes)) >= endpoints, "a rank opened too few endpoints")


def network_counters(interface):
    row = re.search(rf"\b{interface}:(.*)", Path("/proc/net/dev").read_text())[1].split()
    names, values = (line.split()[1:] for line in Path("/proc/net/snmp").read_text().splitlines()
                     if line.startswith("Udp:"))
    return {"rx_bytes": int(row[0]), "tx_bytes": int(row[8]), **dict(zip(names, map(int, values)))}


def judge_transport(output, over, ranks, one_sided=False):
    """Inside loopback-only, each rank must have given PSM2 its data, to go the chosen way."""
    tallies = [tuple(map(int, tally)) for tally in
               re.findall(r"tally: (\d+) tagged bytes, (\d+) active messages", output)]
    expect(len(tallies) == ranks, f"{len(tallies)} ranks sent through PSM2")
    for tagged_bytes, active_messages in tallies:
        expect(tagged_bytes > 4 * MIB, "a rank's data went round PSM2")
        expect(active_messages > 10 or not one_sided, "a rank's one-sided calls went round PSM2")

    counters = network_counters("lo")
    print("loopback's counters are", counters)
    if over == "shm":
        expect(counters["OutDatagrams"] == 0 and counters["tx_bytes"] < MIB,
               "the data took the network")
    else:
        expect(counters["InDatagrams"] > 100 and counters["rx_bytes"] > ranks * 4 * MIB,
               "the data did not take UDP")
