"""beside_intel.py MODEL PROGRAM LIBRARY: on the model, one small send and receive of PROGRAM takes
no more instructions in LIBRARY than in Intel's. Only the library's own code counts."""

import glob
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


def library_instructions(dump):
    total, in_library, is_call_cost = 0, False, False
    for line in dump.read_text().splitlines():
        if line.startswith("ob="):
            in_library = "libpsm2.so" in line
        elif line[:1].isdigit() and in_library and not is_call_cost:
            total += int(line.split()[1])
        is_call_cost = line.startswith("calls=")
    return total


def count(model, program, library):
    """The cheapest round. Others met a late packet, a timer or an acknowledgement, and on a busy
    machine most rounds last long enough to meet a timer."""
    with tempfile.TemporaryDirectory() as directory:
        environment = {**os.environ, "LD_LIBRARY_PATH": os.path.dirname(library),
                       "PSM2_DEVICES": "self,hfi", "PSM2_RCVTHREAD": "0", "HFI_NO_CPUAFFINITY": "1"}
        subprocess.run(
            [model, "--", "valgrind", "--quiet", "--tool=callgrind", "--compress-strings=no",
             "--compress-pos=no", "--toggle-collect=counted_*", "--dump-after=counted_finish",
             f"--callgrind-out-file={directory}/%p", program],
            env=environment, check=True, timeout=100)
        counts = list(map(library_instructions, Path(directory).glob("*.*")))
    assert counts, "no round was counted"
    return min(counts)


def main(model, program, ours):
    intel = glob.glob("/usr/lib/*-linux-gnu/libpsm2.so.2")
    if not intel or not shutil.which("valgrind"):
        print("skipped: needs valgrind and Debian's libpsm2")
        return 77
    our_count, intel_count = count(model, program, ours), count(model, program, intel[0])
    print(f"instructions to send and receive 8 bytes: ours {our_count}, Intel's {intel_count}")
    return 0 if 100 < our_count <= intel_count else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
