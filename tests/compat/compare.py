"""Runs one binary of the API suite, built for Intel's library, over shared memory.

On our library every case must pass. On Intel's, just those in differences.txt must fail.
"""

import argparse
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import evidence
from evidence import expect, skip

HANG_DEADLINE_S, DEADLINE_S = 1, 60
SKIPPED = 77


def read_differences():
    """Returns the cases that differ, each with whether it hangs."""
    lines = Path(__file__).with_name("differences.txt").read_text().splitlines()
    rows = (line.split() for line in lines if line and not line.startswith("#"))
    return {row[0]: row[1:] == ["hangs"] for row in rows}


def run(command, **variables):
    environment = {**os.environ, "PSM2_DEVICES": "self,shm", "PSM2_MULTI_EP": "1", **variables}
    return subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, text=True,
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("which", choices=["ours", "intel"])
    parser.add_argument("--suite", help="the suite's executable")
    parser.add_argument("--intel", required=True, help="the library that it is linked to")
    evidence.add_options(parser)
    options = parser.parse_args()
    if not options.suite or b"anypsm" in Path(options.intel).read_bytes():
        skip("needs Intel's library at build time (Debian package libpsm2-dev)")

    ours = options.which == "ours"
    suite = [options.psm2_run, options.suite] if ours else [options.suite]
    cases, differences = run(suite + ["--list"]).stdout.split(), read_differences()
    expect(differences.keys() <= set(cases), f"no such cases: {differences.keys() - set(cases)}")
    identity = run(suite + ["traffic_many_to_one"], PSM2_IDENTIFY="1").stdout
    expect(("anypsm" in identity) == ours and "libpsm2.so" in identity,
           f"another library was loaded:\n{identity}")
    if ours:
        differences = {}

    def run_case(case):
        deadline = HANG_DEADLINE_S if differences.get(case) else DEADLINE_S
        return run(suite + ["--deadline", str(deadline), case])

    with ThreadPoolExecutor(3) as pool:
        results = dict(zip(cases, pool.map(run_case, cases)))
    failed = {case for case in cases if results[case].returncode not in (0, SKIPPED)}
    surprises = sorted(failed ^ differences.keys())
    for case in surprises:
        print(results[case].stdout)
    print(f"{len(failed)} of {len(cases)} cases fail")
    expect(not surprises, f"these did not do as expected: {' '.join(surprises)}")


if __name__ == "__main__":
    main()
