"""Writing a man page."""
import re
from pathlib import Path
from typing import Iterable


def literal(text: str) -> str:
    """Escape text so that it prints, and can be pasted, as it is."""
    glyphs = {"\\": r"\e", "-": r"\-", "'": r"\(aq", "`": r"\(ga", "^": r"\(ha", "~": r"\(ti"}
    return re.sub(r"^\.", r"\\&.", "".join(glyphs.get(letter, letter) for letter in text))


def prose(text: str) -> str:
    """Escape running text, with the names of the API and of settings in bold."""
    return re.sub(r"\b(psm2|PSM2)_\w+", r"\\fB\g<0>\\fP", literal(" ".join(text.split())))


class Page:
    def __init__(self, path: Path, version: str, summary: str) -> None:
        self.path = path
        self.lines = [f'.TH {path.stem.upper()} {path.suffix[1:]} "" "anypsm {version}" "anypsm"',
                      ".nh", ".ad l"]
        summary = " ".join(summary.split()).rstrip(".")
        self.section("NAME")
        self.lines.append(rf"{path.stem} \- {literal(summary[0].lower() + summary[1:])}")

    def section(self, title: str) -> None:
        self.lines.append(f".SH {literal(title.upper())}")

    def subsection(self, title: str) -> None:
        self.lines.append(f".SS {literal(title)}")

    def _begin_paragraph(self) -> None:
        if not self.lines[-1].startswith((".SH", ".SS")):
            self.lines.append(".PP")

    def paragraph(self, text: str) -> None:
        self._begin_paragraph()
        self.lines.append(prose(text))

    def item(self, term: str, text: str) -> None:
        self.lines += [".TP", rf"\fB{literal(term)}\fP", prose(text)]

    def code(self, lines: Iterable[str]) -> None:
        self._begin_paragraph()
        self.lines += [".nf", *map(literal, lines), ".fi"]

    def see_also(self, pages: Iterable[str]) -> None:
        """Each page is written as name(section)."""
        self.section("SEE ALSO")
        self.lines.append(",\n".join(".BR " + literal(page).replace("(", " (") for page in pages))

    def save(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text("\n".join(self.lines) + "\n", encoding="utf-8")
