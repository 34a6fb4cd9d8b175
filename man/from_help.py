"""Usage: from_help.py VERSION PAGE [EMULATOR...] TOOL

Makes a tool's man page from its --help.  That begins with "Usage:" lines and then a sentence that
sums the tool up.  The rest is prose, headings that end in a colon, and indented lines: either a
term, two spaces and its meaning, or an example.
"""
import itertools
import re
import subprocess
import sys
from pathlib import Path
from typing import List

from roff import Page

ITEM = re.compile(r" +(\S.*?)  +(\S.*)| +(--\S+(?: [^a-z ]+)?) ([a-z].*)")


def indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def add_indented(page: Page, lines: List[str]) -> None:
    while lines:
        line = lines.pop(0)
        more = []
        while lines and indent(lines[0]) > indent(line) + 4:
            more.append(lines.pop(0))
        match = ITEM.fullmatch(line)
        if match:
            term, meaning = filter(None, match.groups())
            page.item(term, " ".join([meaning, *more]))
        elif more and line.lstrip().startswith("-"):
            page.item(line.strip(), " ".join(more))
        else:
            while lines and not ITEM.fullmatch(lines[0]) and not lines[0].lstrip().startswith("-"):
                more.append(lines.pop(0))
            page.code([line, *more])


def add_body(page: Page, lines: List[str]) -> None:
    for start, group in itertools.groupby(lines, lambda line: line[:1] and line[0] == " "):
        block = list(group)
        if start:
            add_indented(page, block)
        elif len(block) == 1 and re.fullmatch(r"[^.]{1,60}:", block[0]):
            page.subsection(block[0][:-1])
        elif block[0]:
            page.paragraph(" ".join(block))


def main() -> None:
    version, path, *command = sys.argv[1:]
    text = subprocess.check_output([*command, "--help"], encoding="utf-8")
    parts = re.fullmatch(r"Usage:(.*\n(?: .*\n)*)\n*((?s:(.+?)[.:]\s.*))", text)
    if not parts:
        sys.exit(f"{command[-1]} --help must begin with 'Usage:' lines and a sentence")
    usage, body, summary = parts.groups()

    page = Page(Path(path), version, summary)
    page.section("SYNOPSIS")
    page.code(re.sub(r"^\s*(or:\s*)?", "", line) for line in usage.strip().splitlines())
    page.section("DESCRIPTION")
    add_body(page, body.splitlines())
    page.see_also(["psm2(7)"])
    page.save()


if __name__ == "__main__":
    main()
