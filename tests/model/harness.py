"""What the tests of psm2-model share."""

import os
import re
import subprocess
import sys
import unittest

MODEL = os.environ["TEST_MODEL"]
SCENARIOS = os.environ["TEST_SCENARIOS"]
DEADLINE = 120
SKIPPED = 77


class Run:
    """A finished run of the model, with its counters."""

    def __init__(self, options, command, env=None, program=MODEL, **more):
        result = subprocess.run(
            [program, "--stats", *options.split(), "--", *command],
            env={**os.environ, **(env or {})}, stdin=subprocess.DEVNULL, capture_output=True,
            text=True, timeout=DEADLINE, check=False, **more)
        self.status, self.out, self.err = result.returncode, result.stdout, result.stderr
        self.counters = parse_counters(self.err)


def parse_counters(text):
    return {name: int(value) for name, value in re.findall(r"(?<!\S)(\w+)=(\d+)(?!\S)", text)}


class ModelTest(unittest.TestCase):
    def passes(self, options, *command, **more):
        run = Run(options, command, **more)
        self.assertEqual(run.status, 0, run.out[-2000:] + run.err)
        return run

    def shell(self, options, script, **more):
        """Returns the words that a shell script prints."""
        return self.passes(options, "sh", "-ec", script, **more).out.split()


def main():
    result = unittest.main(exit=False, verbosity=2).result
    if not result.wasSuccessful():
        sys.exit(1)
    sys.exit(SKIPPED if len(result.skipped) >= result.testsRun else 0)
