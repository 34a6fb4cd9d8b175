"""Usage: from_headers.py VERSION DIRECTORY HEADER...

Makes a page in section 3 for each function, and one in section 7 for each header, with its types
and constants.  A function's comment is a summary, paragraphs, @param lines and "Returns:".
"""
import re
import sys
import textwrap
from pathlib import Path
from typing import List, NamedTuple, Set, Tuple

from roff import Page

COMMENT = r"/\*\*((?:(?!\*/).)*)\*/"
FUNCTION = re.compile(COMMENT + r"\n(?!typedef)(\w[\w *]*?\b(psm2_\w+)\([^;]*;)", re.S)
HEADING = re.compile(r"^/\* ---- (.*) ---- \*/$", re.M)
TRAILING_COMMENT = re.compile(r"( *)(.*?) */\*\*< (.*) \*/")
WIDTH = 68


class Function(NamedTuple):
    name: str
    prototype: str
    summary: str
    paragraphs: List[str]
    parameters: List[Tuple[str, str]]
    returns: str


def paragraphs_of(comment: str) -> List[str]:
    return re.sub(r"^ \* ?", "", comment, flags=re.M).strip().split("\n\n")


def parse_function(comment: str, prototype: str, name: str) -> Function:
    summary, *rest = paragraphs_of(comment)
    if not rest or not rest[-1].startswith("Returns: "):
        sys.exit(f"the comment of {name} must end with a paragraph that begins 'Returns: '")
    function = Function(name, prototype, summary, [], [], rest.pop()[len("Returns: "):])
    for paragraph in rest:
        text, *parameters = paragraph.split("@param ")
        if text:
            function.paragraphs.append(text)
        for parameter in parameters:
            term, meaning = parameter.split(" ", 1)
            if not re.search(rf"\b{term}(\[\])?[,)]", prototype):
                sys.exit(f"the comment of {name} describes {term}, which is not a parameter")
            function.parameters.append((term, meaning))
    return function


def fold(declaration: str) -> List[str]:
    """Break a declaration after commas."""
    lines: List[str] = []
    for part in re.split(r"(?<=,) ", " ".join(declaration.split())):
        if lines and len(lines[-1]) + len(part) < WIDTH:
            lines[-1] += " " + part
        else:
            lines.append("    " * bool(lines) + part)
    return lines


def write_function(function: Function, header: Path, page: Page, names: Set[str]) -> None:
    page.section("SYNOPSIS")
    page.code([f"#include <{header.name}>", "", *fold(function.prototype)])
    page.section("DESCRIPTION")
    for paragraph in [function.summary, *function.paragraphs]:
        page.paragraph(paragraph)
    for term, meaning in function.parameters:
        page.item(term, meaning)
    page.section("RETURN VALUE")
    page.paragraph(function.returns)
    mentioned = names.intersection(re.findall(r"psm2_\w+", repr(function))) - {function.name}
    page.see_also([f"{name}(3)" for name in sorted(mentioned)] +
                  [f"{name}(7)" for name in sorted({"psm2", header.stem})])
    page.save()


def fold_comment(line: str) -> List[str]:
    """Move a trailing comment above its line, where a narrow page has room for it."""
    match = TRAILING_COMMENT.fullmatch(line)
    if not match:
        return fold(line) if len(line) > WIDTH else [line]
    indent, code, comment = match.groups()
    return [*textwrap.wrap(f"/* {comment} */", WIDTH, initial_indent=indent,
                           subsequent_indent=indent + "   "), indent + code]


def add_definitions(page: Page, text: str) -> None:
    """Types and constants, each after its comment."""
    for comment, code in re.findall(rf"(?:{COMMENT}\n)?((?:(?!/\*\* )[^\n]+\n)+)", text, re.S):
        if comment:
            page.paragraph(" ".join(paragraphs_of(comment)))
        lines = re.sub(r",\n {8,}", ", ", code).splitlines()
        page.code("    " * bool(comment) + part for line in lines for part in fold_comment(line))


def write_header(header: Path, path: Path, version: str, others: List[str]) -> None:
    text = header.read_text("utf-8")
    introduction = paragraphs_of(re.findall(r"^/\* (.*?)\*/", text, re.S | re.M)[1])
    body = text.split("#endif\n", 1)[1].split("#ifdef __cplusplus")[0]

    page = Page(path, version, introduction[0].split(":")[0])
    page.section("SYNOPSIS")
    page.code([f"#include <{header.name}>", "", "cc FILE.c $(pkg-config --cflags --libs libpsm2)"])
    page.section("DESCRIPTION")
    for paragraph in introduction:
        page.paragraph(paragraph)
    parts = ["Declarations", *HEADING.split(body)]
    for title, part in zip(parts[::2], parts[1::2]):
        if part.strip():
            page.section(title)
        for comment, _, name in FUNCTION.findall(part):
            page.item(f"{name}(3)", paragraphs_of(comment)[0])
        add_definitions(page, FUNCTION.sub("", part).replace("\n\n ", "\n "))
    page.see_also(["psm2-run(1)", *(f"{other}(7)" for other in others)])
    page.save()


def main() -> None:
    version, directory, headers = sys.argv[1], Path(sys.argv[2]), list(map(Path, sys.argv[3:]))
    functions = [(header, parse_function(*found)) for header in headers
                 for found in FUNCTION.findall(header.read_text("utf-8"))]
    names = {function.name for _, function in functions}

    for header, function in functions:
        page = Page(directory / "man3" / f"{function.name}.3", version, function.summary)
        write_function(function, header, page, names)
    for header in headers:
        write_header(header, directory / "man7" / f"{header.stem}.7", version,
                     [other.stem for other in headers if other != header])


if __name__ == "__main__":
    main()
