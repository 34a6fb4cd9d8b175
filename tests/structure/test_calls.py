"""test_calls.py NM OBJECT...: no files of a folder call each other in a circle, but for a pair."""

import os
import subprocess
import sys
from collections import defaultdict


def symbols(nm, path):
    """Those that an object defines, and those that it uses."""
    lines = subprocess.run([nm, "-gP", path], check=True, capture_output=True, text=True).stdout
    rows = [line.split()[:2] for line in lines.splitlines()]
    return ({name for name, kind in rows if kind != "U"},
            {name for name, kind in rows if kind == "U"})


def circles(calls):
    """The sets of files in which each reaches every other."""
    reach = {file: set(called) for file, called in calls.items()}
    for via in reach:
        for reached in reach.values():
            if via in reached:
                reached |= reach[via]
    return {frozenset(other for other in reach[file] if file in reach[other]) for file in reach}


def main(nm, *objects):
    folders = defaultdict(dict)
    for path in objects:
        folders[os.path.dirname(path)][os.path.basename(path)] = symbols(nm, path)
    found, call_count = [], 0
    for folder, files in folders.items():
        calls = {file: {other for other in files if used & files[other][0]}
                 for file, (_, used) in files.items()}
        call_count += sum(map(len, calls.values()))
        found += [f"{folder}: {' '.join(sorted(circle))}" for circle in circles(calls)
                  if len(circle) > 2]
    assert call_count > len(folders), "nm has shown no calls"
    print("\n".join(found) or f"{call_count} calls between files, and no circle")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
