"""Compares the library's exports and public layouts with libpsm2.abi, using abigail."""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

BASELINE = Path(__file__).resolve().with_name("libpsm2.abi")
HEADERS = BASELINE.parents[2] / "include"
TYPES = "  <abi-instr"


def abidw(library):
    text = subprocess.check_output(
        ["abidw", "--drop-undefined-syms", "--no-corpus-path", "--no-comp-dir-path",
         "--no-show-locs", "--no-elf-needed", "--no-parameter-names", "--type-id-style", "hash",
         library], text=True)
    return re.sub(r" path='[^']*'", "", text)


def describe(cc, library):
    """The library's soname and symbols, with the types of empty functions made from the headers.

    Its own debugging information will not do: optimisation merges and splits functions."""
    headers = sorted(HEADERS.glob("*.h"))
    source = "".join(f"#include <{header.name}>\n" for header in headers)
    for header in headers:
        for prototype in re.findall(r"^(?!typedef)\w[\w *]*\bpsm2_\w+\([^;]*", header.read_text(),
                                    re.M):
            source += prototype + " { __builtin_trap(); }\n"
    with tempfile.TemporaryDirectory() as directory:
        stub = f"{directory}/stub.so"
        subprocess.run([cc, "-g", "-shared", "-fPIC", f"-I{HEADERS}", "-xc", "-", "-o", stub,
                        f"-Wl,--version-script={HEADERS.parent}/src/psm2/libpsm2.map"],
                       input=source, text=True, check=True)
        types = abidw(stub).partition(TYPES)[2]
    return abidw(library).partition(TYPES)[0].removesuffix("</abi-corpus>\n") + TYPES + types


def differences(old, new):
    with tempfile.TemporaryDirectory() as directory:
        files = Path(directory, "old"), Path(directory, "new")
        for file, text in zip(files, (old, new)):
            file.write_text(text)
        done = subprocess.run(["abidiff", *files], text=True, stdout=subprocess.PIPE)
    return done.stdout or "abidiff failed.\n" if done.returncode else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--update", action="store_true", help="write the baseline instead")
    parser.add_argument("--cc", required=True)
    parser.add_argument("library")
    args = parser.parse_args()
    if not shutil.which("abidw"):
        print("Skipped: abigail-tools is not installed")
        return 77

    built = describe(args.cc, args.library)
    if args.update:
        BASELINE.write_text(built)
    baseline = BASELINE.read_text()
    if report := differences(baseline, built):
        return report + "If that is meant, build the target update-abi-baseline."

    # abigail compares only the names of the symbols if it cannot read the types.
    moved = re.sub(r"'\d+'(>\s*<var-decl name='msg_length')", r"'8'\1", baseline)
    if "msg_length" not in (differences(moved, built) or ""):
        return "abigail overlooks a member that has moved"
    return 0


if __name__ == "__main__":
    sys.exit(main())
