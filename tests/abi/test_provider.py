"""Usage: test_provider.py READELF PROVIDER

Checks that the provider exports only what libfabric and the shim call, and needs no libpsm2.
"""

import os
import re
import subprocess
import sys

from test_exports import exports


def main(readelf, provider):
    elf = subprocess.check_output([readelf, "--wide", "--dynamic", "--dyn-syms", provider],
                                  text=True, env={**os.environ, "LC_ALL": "C"})
    exported, needed = list(exports(elf)), re.findall(r"NEEDED.*\[(.*)\]", elf)
    problems = [f"it needs {name}" for name in needed + re.findall(r" UND (\S+)", elf)
                if "psm2" in name]
    if sorted(exported) != ["FUNC anypsm_fi_count_endpoints", "FUNC fi_prov_ini"]:
        problems.append(f"it exports {exported}")
    if "libfabric.so.1" not in needed:  # An MPI may keep libfabric's symbols to itself.
        problems.append("it is not linked to libfabric")
    return "\n".join(problems) or 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
