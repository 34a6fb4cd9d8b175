"""That the benchmark runs, checks its data and does its sums right. No time is judged."""

import os
import subprocess
import sys
import unittest
from pathlib import Path

BENCH = Path(__file__).resolve().parents[2] / "bench"
sys.path.insert(0, str(BENCH))

from plan import Library, Measure  # noqa: E402
from players import Round  # noqa: E402
from report import Results  # noqa: E402

NEAR, FAR = 0.06e-6, 0.24e-6


class Sums(unittest.TestCase):
    def test_ratios_compare_medians_within_a_placement(self):
        ours, slow, fast, bare = libraries = [
            Library(name, "", role) for name, role in
            [("ours", "ours"), ("slow", "peer"), ("fast", "peer"), ("bare", "limit")]]
        measure = Measure("bandwidth", 4000)
        results = Results(libraries, [0.04, 0.14])
        for library, microseconds, before, after in [
            (ours, 1, NEAR, NEAR), (ours, 2, NEAR, NEAR), (ours, 90, NEAR, NEAR),
            (ours, 50, NEAR, FAR), (ours, 10, FAR, FAR), (slow, 20, FAR, FAR),
            (slow, 8, NEAR, NEAR), (fast, 4, NEAR, NEAR), (bare, 1, NEAR, NEAR),
        ]:
            results.add(measure, library, Round(microseconds * 1e-6, 0.01, before, after))

        near, far = results.rows([measure])
        self.assertEqual((near.placement, far.placement, results.discarded), ("near", "far", 1))
        self.assertAlmostEqual(near.figures["ours"], 2)
        self.assertAlmostEqual(near.ratio, 2)
        self.assertIsNone(far.ratio)  # The best peer may be the one that is missing.


class Runs(unittest.TestCase):
    def compare(self, *options, **variables):
        # These bounds put every round in one placement.
        return subprocess.run(
            [sys.executable, BENCH / "compare.py", "--build", os.environ["TEST_BUILD_DIR"],
             "--groups", "host", "--rounds", "1", "--round-ms", "1", "--bounds", "0", "1e9",
             *options], env={**os.environ, **variables}, timeout=200, text=True,
            capture_output=True)

    def test_every_measure_gets_a_figure(self):
        result = self.compare("--libraries", "ours,bare")
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        rows = [line.split() for line in result.stdout.splitlines() if " near " in line]
        self.assertEqual(len(rows), 9)
        self.assertTrue(all(float(row[5]) >= 0 for row in rows))

    def test_wrong_data_ends_the_run(self):
        preload = f"{os.environ.get('LD_PRELOAD', '')} {os.environ['TEST_DAMAGE']}"
        result = self.compare("--libraries", "ours", "--measures", "latency-64", LD_PRELOAD=preload)
        self.assertEqual(result.returncode, 1)
        self.assertIn("wrong data at byte 56 of 64", result.stderr)


if __name__ == "__main__":
    if len(os.sched_getaffinity(0)) < 2:
        print("skipped: needs two CPUs")
        sys.exit(77)
    unittest.main()
