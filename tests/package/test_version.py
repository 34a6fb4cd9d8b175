"""A build names its commit. This builds a small project with the real CMake files for that."""
import shutil
import unittest

from user import BUILD, CMAKE, SOURCE, UserTest, need, run

PROJECT = """
cmake_minimum_required(VERSION 3.18)
project(small VERSION 1.2.3 LANGUAGES C)
include(packaging/version.cmake)
add_executable(program main.c other.c)
use_version(program main.c)
"""


def git(directory, *words):
    return run("git", "-c", "user.name=test", "-c", "user.email=test@localhost", *words,
               cwd=directory, GIT_CONFIG_GLOBAL="/dev/null").strip()


def commit(directory):
    git(directory, "init")
    git(directory, "add", ".")
    git(directory, "commit", "--allow-empty", "-m", "Sources")
    return "1.2.3+g" + git(directory, "rev-parse", "HEAD")[:7]


class Version(UserTest):
    def make_sources(self, name):
        source = self.scratch / name
        (source / "packaging").mkdir(parents=True)
        for file in ".gitattributes", "packaging/version.cmake", "packaging/write_version.cmake":
            shutil.copy(SOURCE / file, source / file)
        (source / "CMakeLists.txt").write_text(PROJECT)
        (source / "main.c").write_text("#include <stdio.h>\nint main(){puts(ANYPSM_VERSION);}\n")
        (source / "other.c").write_text("int other;\n")
        return source

    def configure(self, source, *options):
        self.build = self.scratch / f"build of {source.name}"
        run(CMAKE, "-S", source, "-B", self.build, *options)

    def version(self, **variables):
        self.log = run(CMAKE, "--build", self.build, **variables)
        return run(self.build / "program").strip()

    def test_it_follows_the_checkout_and_rebuilds_little(self):
        for generator, program in ("Unix Makefiles", "make"), ("Ninja", "ninja"):
            if not shutil.which(program):
                continue
            source = self.make_sources(f"for {program}")
            first = commit(source)
            self.configure(source, "-G", generator)
            self.assertEqual(self.version(), first)
            (source / "notes").write_text("untracked")
            self.assertEqual(self.version(), first)
            self.assertNotIn("Building", self.log)
            second = commit(source)
            self.assertEqual(self.version(), second)
            self.assertNotIn("other.c", self.log)
            (source / "notes").write_text("changed")
            self.assertEqual(self.version(), second + ".dirty")

    def test_in_another_repository_it_names_its_own_commit_or_none(self):
        origin = self.make_sources("origin")
        own = commit(origin)
        self.make_sources("outer/copy")
        outer = self.scratch / "outer"
        git(origin, "archive", "--prefix=archive/", "-o", outer / "sources.tar", "HEAD")
        run("tar", "xf", "sources.tar", cwd=outer)
        commit(outer)
        git(outer, "clone", origin, "clone")
        for name, expected in ("copy", "1.2.3+unknown"), ("archive", own), ("clone", own):
            self.configure(outer / name)
            self.assertEqual(self.version(GIT_DIR=outer / ".git"), expected, name)

    def test_it_does_without_git(self):
        source, header = self.make_sources("no git"), self.scratch / "version.h"
        commit(source)
        run(CMAKE, f"-Dsource={source}", "-Drelease=1.2.3", f"-Dheader={header}", "-P",
            source / "packaging/write_version.cmake", PATH="/nonexistent")
        self.assertIn('"1.2.3+unknown"', header.read_text())

    def test_the_tools_and_the_library_agree(self):
        version = (BUILD / "version.h").read_text().split('"')[1]
        self.assertRegex(version, r"^0\.2\.0\+(g[0-9a-f]{7}(\.dirty)?|unknown)$")
        for tool in "psm2-run", "psm2-info", "psm2-perf":
            self.assertEqual(run(BUILD / "bin" / tool, "--version"), f"{tool} (anypsm) {version}\n")
        self.assertIn(f"anypsm {version}, ", run(BUILD / "bin/psm2-info"))
        self.assertIn(f"anypsm {version} (", run(BUILD / "bin/psm2-perf", "-t", "1", "--max-size",
                                                 "0", PSM2_IDENTIFY="1"))


if __name__ == "__main__":
    need("git", "make")
    # In sources from an archive the commit is already filled in, so only one test applies.
    archived = "$Format" not in (SOURCE / "packaging/write_version.cmake").read_text()
    unittest.main(defaultTest="Version.test_the_tools_and_the_library_agree" if archived else None)
