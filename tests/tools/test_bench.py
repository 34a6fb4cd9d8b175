"""That the benchmark runs, checks its data and does its sums right. No speed is judged."""

import json
import os
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

BENCH = Path(__file__).resolve().parents[2] / "bench"
sys.path.insert(0, str(BENCH))

from plan import Library, Measure  # noqa: E402
from players import Round  # noqa: E402
from report import Results, cell  # noqa: E402

NEAR, FAR = 0.06e-6, 0.24e-6


class Sums(unittest.TestCase):
    def test_figures_are_in_their_units(self):
        for kind, figure in ("latency", 4), ("match", 4), ("rate", 0.25), ("bandwidth", 2):
            self.assertAlmostEqual(Measure(kind, 8000).figure(4e-6), figure)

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

    def assert_possible(self, measure, figure, elapsed):
        """No message outlasts the run, takes under 0.1 ns, or moves at over 10 TB/s."""
        shortest = max(1e-10, measure.size / 1e13)
        low, high = sorted(map(measure.figure, (shortest, elapsed)))
        self.assertTrue(low < figure < high, f"{measure.name}: {figure}")

    def test_every_measure_gets_a_figure(self):
        with tempfile.NamedTemporaryFile("r") as file:
            start = time.monotonic()
            result = self.compare("--libraries", "ours,bare", "--json", file.name)
            elapsed = time.monotonic() - start
            records = [json.loads(line) for line in file]
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        rows = [line.split() for line in result.stdout.splitlines() if " near " in line]
        self.assertEqual((len(rows), len(records)), (9, 9))
        for row, record in zip(rows, records):
            measure, figures = Measure(**record["measure"]), record["figures"]
            self.assertCountEqual(figures, ["ours"] + ["bare"] * (measure.kind != "match"))
            for figure in figures.values():
                self.assert_possible(measure, figure, elapsed)
            # The table rounds a slow run's figures to 0, so it is held to the record.
            self.assertEqual([row[0], *row[5:7]], [f"{measure.name},", *(
                cell(figures.get(name)).strip() for name in ("ours", "bare"))])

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
