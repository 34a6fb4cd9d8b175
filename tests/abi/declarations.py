"""Lists what a set of PSM2 headers declares, by reading the C preprocessor's output."""

import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Iterator, List, Tuple

HEADERS = ("psm2.h", "psm2_mq.h", "psm2_am.h")
INCLUDES = "".join(f"#include <{header}>\n" for header in HEADERS)


@dataclass
class Declarations:
    macros: List[str] = field(default_factory=list)
    guards: List[str] = field(default_factory=list)
    enumerators: List[str] = field(default_factory=list)
    # Tagged types that have a body, such as "struct psm2_optkey".
    types: List[str] = field(default_factory=list)
    # Each of these ends with a name and the C text that declares it.
    members: List[Tuple[str, str, str]] = field(default_factory=list)
    typedefs: List[Tuple[str, str]] = field(default_factory=list)
    functions: List[Tuple[str, str]] = field(default_factory=list)


def own_lines(compiler: str, directory: Path) -> Iterator[str]:
    """The preprocessed lines and the #defines that come from the headers themselves."""
    output = subprocess.run([compiler, "-E", "-dD", "-xc", f"-I{directory}", "-"], input=INCLUDES,
                            stdout=subprocess.PIPE, text=True, check=True).stdout
    paths = {(directory / header).resolve() for header in HEADERS}
    inside = False
    for line in output.splitlines():
        marker = re.match(r'# \d+ "(.*)"', line)
        if marker:
            inside = Path(marker[1]).resolve() in paths
        elif inside:
            yield line


def statements(text: str) -> Iterator[str]:
    """Splits at the semicolons that are outside braces."""
    depth = start = 0
    for at, char in enumerate(text):
        depth += (char == "{") - (char == "}")
        if char == ";" and depth == 0:
            yield " ".join(text[start:at].split())
            start = at + 1


def declared_name(declaration: str) -> str:
    for pattern in (r"\(\s*\*\s*(\w+)\s*\)", r"(\w+)\s*\(", r"(\w+)\s*(\[.*\])?$"):
        match = re.search(pattern, declaration)
        if match:
            return match[1]
    raise ValueError(f"cannot read: {declaration}")


def members(body: str) -> Iterator[Tuple[str, str]]:
    """The members of a struct or union, with those of the anonymous ones inside it."""
    for statement in statements(body):
        nested = re.fullmatch(r"(?:struct|union) ?\{(.*)\}", statement)
        if nested:
            yield from members(nested[1])
        else:
            plain = re.sub(r"__attribute__ ?\(\(.*\)\)", "", statement).strip()
            yield declared_name(plain), plain


def add_statement(found: Declarations, statement: str) -> None:
    definition = re.fullmatch(r"(typedef )?((enum|struct|union) \w+) ?\{(.*)\} ?(\w*)", statement)
    if not definition:
        group = found.typedefs if statement.startswith("typedef ") else found.functions
        group.append((declared_name(statement), statement))
        return
    _, tagged, kind, body, alias = definition.groups()
    found.types.append(tagged)
    if kind == "enum":
        found.enumerators += re.findall(r"(?:^|,) ?(\w+)", body)
    else:
        found.members += [(tagged, name, text) for name, text in members(body)]
    if alias:
        found.typedefs.append((alias, f"typedef {tagged} {alias}"))


def read(compiler: str, directory: Path) -> Declarations:
    found = Declarations()
    code = []
    for line in own_lines(compiler, directory):
        macro = re.match(r"#define (\w+)(.*)", line)
        if macro:
            (found.macros if macro[2].strip() else found.guards).append(macro[1])
        else:
            code.append(line)
    for statement in statements("\n".join(code)):
        add_statement(found, statement)
    return found
