"""Every function and tool has a man page, which renders cleanly and says what its source does."""
import re
import subprocess
import unittest

from user import BUILD, SOURCE, need, run

MANUAL = BUILD / "share/man"


def words(text):
    return set(re.findall(r"\w+", text))


class Manual(unittest.TestCase):
    def render(self, page):
        done = subprocess.run(["groff", "-man", "-ww", "-Tascii", "-P-cbou", MANUAL / page],
                              capture_output=True, text=True)
        self.assertEqual((done.returncode, done.stderr), (0, ""), page)
        for name, section in re.findall(r"(psm2[\w-]*)\((\d)\)", done.stdout):
            self.assertTrue((MANUAL / f"man{section}/{name}.{section}").exists(), (page, name))
        return done.stdout

    def test_functions(self):
        symbols = run("readelf", "--dyn-syms", "--wide", *BUILD.glob("lib*/**/libpsm2.so.2"))
        functions = set(re.findall(r" (psm2_\w+)@@", symbols))
        self.assertEqual(len(functions), 64)
        self.assertEqual({page.stem for page in MANUAL.glob("man3/*")}, functions)
        for function in functions:
            self.assertRegex(self.render(f"man3/{function}.3"),
                             rf"(?s)NAME\s+{function} - \w.*SYNOPSIS.*#include <psm2.*"
                             rf"{function}\(.*\);.*DESCRIPTION\s+\w.*RETURN VALUE\s+\w")

    def test_headers_lose_no_name(self):
        for header in SOURCE.glob("include/*.h"):
            code = re.sub(r"(?s)/\*.*?\*/", "", header.read_text())
            names = set(re.findall(r"\b(?:PSM2_\w+(?<!_H)|psm2_\w+(?=[(;]))\b", code))
            self.assertEqual(names - words(self.render(f"man7/{header.stem}.7")), set())

    def test_tools_lose_no_word_of_their_help(self):
        tools = list((BUILD / "bin").iterdir())
        self.assertIn(BUILD / "bin/psm2-run", tools)
        for tool in tools:
            page = self.render(f"man1/{tool.name}.1")
            self.assertEqual(words(run(tool, "--help")) - words(page) - {"Usage", "or"}, set())


if __name__ == "__main__":
    need("groff")
    unittest.main()
