"""Checks the library's soname, and that it exports the headers' functions and nothing else."""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

import declarations

SONAME = "libpsm2.so.2"
VERSION = "PSM2_1.0"


def exports(symbol_table):
    """Each defined dynamic symbol as "TYPE NAME@@VERSION", without the version's own symbol."""
    for line in symbol_table.splitlines():
        row = re.match(r"\s*\d+: \w+\s+\w+ (\w+)\s+(\w+)\s+\w+\s+(?:\[.*\]\s+)?(\w+) (\S+)", line)
        if row:
            kind, binding, section, name = row.groups()
            if binding != "LOCAL" and section != "UND" and name.split("@")[0] != VERSION:
                yield f"{kind} {name}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cc", required=True)
    parser.add_argument("--readelf", required=True)
    parser.add_argument("headers", type=Path)
    parser.add_argument("library")
    args = parser.parse_args()

    def readelf(option):
        return subprocess.check_output([args.readelf, "--wide", option, args.library], text=True,
                                       env={**os.environ, "LC_ALL": "C"})

    functions = declarations.read(args.cc, args.headers).functions
    expected = {f"FUNC {name}@@{VERSION}" for name, _ in functions}
    actual = set(exports(readelf("--dyn-syms")))
    problems = [f"missing: {symbol}" for symbol in sorted(expected - actual)]
    problems += [f"not in the API: {symbol}" for symbol in sorted(actual - expected)]
    if len(expected) != 64:
        problems.append(f"the headers declare {len(expected)} functions, not 64")
    if f"soname: [{SONAME}]" not in readelf("--dynamic"):
        problems.append(f"the soname is not {SONAME}")
    return "\n".join(problems) or 0


if __name__ == "__main__":
    sys.exit(main())
