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


def describe(library):
    text = subprocess.check_output(
        ["abidw", "--headers-dir", HEADERS, "--drop-private-types", "--exported-interfaces-only",
         "--drop-undefined-syms", "--no-corpus-path", "--no-comp-dir-path", "--no-show-locs",
         "--no-elf-needed", "--no-parameter-names", "--type-id-style", "hash", library], text=True)
    return re.sub(r" path='[^']*'", "", text)


def differences(old, new):
    with tempfile.TemporaryDirectory() as directory:
        files = Path(directory, "old"), Path(directory, "new")
        for file, text in zip(files, (old, new)):
            file.write_text(text)
        done = subprocess.run(["abidiff", *files], text=True, stdout=subprocess.PIPE)
    return done.stdout or "abidiff failed" if done.returncode else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--update", action="store_true", help="write the baseline instead")
    parser.add_argument("library")
    args = parser.parse_args()
    if not shutil.which("abidw"):
        print("Skipped: abigail-tools is not installed")
        return 77

    built = describe(args.library)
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
