"""Proves our headers against Intel's, as Debian's libpsm2-dev ships them.

A probe is generated from each set's declarations, and compiled against both sets. It fails to
compile if a name is missing or has another type, and it prints every value and layout.
"""

import argparse
import difflib
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import declarations

PRELUDE = declarations.INCLUDES + r"""
#include <stdio.h>
#ifdef __cplusplus
#include <type_traits>
#define SAME(a, b) static_assert(std::is_same<a, b>::value, #a)
#else
#define SAME(a, b) _Static_assert(__builtin_types_compatible_p(a, b), #a)
#endif
#define SHOW(x) printf("%s = %#llx\n", #x, (unsigned long long)(x))
#define IS_SIGNED(x) ((__typeof__(x))-1 < (__typeof__(x))0)
#define MEMBER(type, name) (((type *)0)->name)
"""


def renamed(name, text):
    """The declaration `text`, made to declare expected_NAME in place of NAME."""
    return re.sub(rf"(?<!struct )(?<!enum )(?<!union )\b{name}\b", f"expected_{name}", text, 1)


def probe_lines(found):
    for name in found.guards:
        yield f"#ifndef {name}\n#error {name} is missing\n#endif"
    for name in found.macros:
        yield f"#ifndef {name}\n#error {name} is not a macro\n#endif"
    for name, text in found.functions:
        yield f"{renamed(name, text)}; SAME(__typeof__(&{name}), __typeof__(&expected_{name}));"
    for name, text in found.typedefs:
        yield f"{renamed(name, text)}; SAME({name} *, expected_{name} *);"
    yield "int main(void) {"
    for name in found.macros + found.enumerators:
        yield f"SHOW({name}); SHOW(sizeof({name})); SHOW(IS_SIGNED({name}));"
    for tagged in found.types:
        yield f"SHOW(sizeof({tagged})); SHOW(__alignof__({tagged}));"
    for tagged, name, text in found.members:
        yield (f"{{ typedef {renamed(name, text)};"
               f" SAME(__typeof__(&MEMBER({tagged}, {name})), expected_{name} *);"
               f" SHOW(offsetof({tagged}, {name})); }}")
    yield "return 0; }"


def run_probe(compiler, language, source, directory):
    with tempfile.TemporaryDirectory() as scratch:
        program = Path(scratch) / "probe"
        command = [compiler, "-w", f"-x{language}", f"-I{directory}", "-o", program, "-"]
        if subprocess.run(command, input=source, text=True).returncode:
            sys.exit(f"The headers in {directory} lack a declaration, or give it another type")
        return subprocess.check_output([program], text=True).splitlines()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cc", required=True)
    parser.add_argument("--cxx", help="also compare as C++, which tells enums from integers")
    parser.add_argument("ours", type=Path)
    parser.add_argument("reference", type=Path)
    args = parser.parse_args()

    header = args.reference / "psm2.h"
    if not header.exists() or b"Intel Corporation" not in header.read_bytes():
        print(f"Skipped: Intel's headers (libpsm2-dev) are not in {args.reference}")
        return 77

    compilers = [(args.cc, "c")] + ([(args.cxx, "c++")] if args.cxx else [])
    for origin in (args.reference, args.ours):
        found = declarations.read(args.cc, origin)
        print(origin, {kind: len(items) for kind, items in vars(found).items()}, flush=True)
        if len(found.functions) != 64:
            sys.exit("There should be 64 functions")
        source = PRELUDE + "\n".join(probe_lines(found)) + "\n"
        for compiler, language in compilers:
            expected = run_probe(compiler, language, source, args.reference)
            actual = run_probe(compiler, language, source, args.ours)
            if actual != expected:
                return "\n".join(difflib.unified_diff(expected, actual, "reference", "ours", n=0))
    return 0


if __name__ == "__main__":
    sys.exit(main())
