"""Runs two processes on libfabric's psm2 provider, inside loopback-only, and judges them."""

import argparse
import os
import re
import time
from pathlib import Path

import evidence
from evidence import expect, need, skip

PORT = 47592


def exercise(options, variables):
    if not options.program:
        skip("needs libfabric at build time (Debian package libfabric-dev)")
    output = evidence.finish(
        evidence.start([options.psm2_run, options.program, *options.modes], variables))
    evidence.judge_ranks_passed(output, 2)
    return output


def is_listening():
    return re.search(rf":{PORT:04X} 0+:0000 0A ", Path("/proc/net/tcp").read_text())


def pingpong(options, variables):
    command = [options.psm2_run, need("fi_pingpong", "libfabric-bin"),
               *"-p psm2 -e rdm -m tagged -c -S all".split()]
    server = evidence.start(command + ["-B", str(PORT)], variables)
    while server.poll() is None and not is_listening():
        time.sleep(0.01)
    client = evidence.start(command + ["-P", str(PORT), "127.0.0.1"], variables)
    outputs = [evidence.finish(process) for process in (client, server)]
    for output in outputs:
        expect(re.search(r"^4m +(\d+) +=\1 ", output, re.MULTILINE), "4 MiB was not reached")
    return "".join(outputs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=["exercise", "pingpong"])
    parser.add_argument("modes", nargs="*", help="the exercise's arguments")
    parser.add_argument("--program", help="the exercise's executable")
    evidence.add_options(parser)
    options = parser.parse_args()
    evidence.need_psm2_provider()

    workload = exercise if options.workload == "exercise" else pingpong
    output = workload(options, evidence.environment_over(options))
    evidence.judge_library(output, options.library, 2, 1 + ("scalable" in options.modes))
    expect(("PSM2_KEY_FILE" in os.environ) == (", encrypted" in output), "the key was not heeded")
    evidence.judge_transport(output, options.over, 2, one_sided=workload is exercise)


if __name__ == "__main__":
    main()
