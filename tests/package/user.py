"""What the tests of the packages share: acting as a user, outside the checkout."""
import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ["TEST_BUILD_DIR"])
CMAKE = os.environ["TEST_CMAKE"]


def skip(reason):
    print(f"Skipped: {reason}")
    sys.exit(77)


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            skip(f"{program} is not installed")


def run(*command, cwd=None, **variables):
    """Returns both output streams of a command that must succeed."""
    environment = {name: value for name, value in os.environ.items()
                   if not name.startswith(("LD_", "PSM2_", "FI_", "GIT_"))}
    environment.update(LC_ALL="C", PSM2_UDP_IFACE="lo", **variables)
    done = subprocess.run(command, cwd=cwd, env=environment, text=True, timeout=800,
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if done.returncode:
        raise AssertionError(f"{command} ended with {done.returncode}:\n{done.stdout}")
    return done.stdout


class UserTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.scratch = Path(tempfile.mkdtemp()).resolve()
        cls.addClassCleanup(shutil.rmtree, cls.scratch)
        cls.project = shutil.copytree(SOURCE / "tests/package/consumer", cls.scratch / "project")
        shutil.copy(SOURCE / "examples/hello.c", cls.project)

    def build_project(self, *options, **variables):
        build = self.scratch / "build"
        run(CMAKE, "-S", self.project, "-B", build, *options, **variables)
        run(CMAKE, "--build", build, "--parallel", "2", **variables)
        return build

    def assert_loads_from(self, prefix, *command):
        output = run(*command, LD_DEBUG="libs")
        libraries = re.findall(r"calling init: (.*libpsm2\.so.*)", output)
        self.assertTrue(libraries)
        for library in libraries:
            self.assertIn(prefix, Path(library).resolve().parents)
        return output

    def assert_says_hello(self, prefix, program):
        """With psm2-run and without, the program must work on the library in the prefix."""
        for launcher in [prefix / "bin/psm2-run"], []:
            self.assertIn("Hello from PSM2", self.assert_loads_from(prefix, *launcher, program))
