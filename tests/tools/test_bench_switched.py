"""That a case runs on the switched network, with checked data. No speed is judged."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path
from xml.etree import ElementTree

DRIVER = Path(__file__).resolve().parents[2] / "bench/beside_tcp.py"
BUILD = Path(os.environ["TEST_BUILD_DIR"])
NETWORK = BUILD / "bench/switched/network"


class Switched(unittest.TestCase):
    def test_a_case_gives_figures_that_the_network_allows(self):
        with tempfile.TemporaryDirectory() as directory:
            start = time.monotonic()
            result = subprocess.run(
                [sys.executable, "-B", DRIVER, "--build", BUILD, "--switched", "own-bulk",
                 "--rates", "100", "--round-trips", "1,20", "--seconds", "1",
                 "--json", f"{directory}/runs", "--chart", directory],
                timeout=250, text=True, capture_output=True)
            elapsed_ms = 1e3 * (time.monotonic() - start)
            self.assertEqual(result.returncode, 0, result.stderr)
            # Only a verified run is recorded, and 20 ms does not apply to this case.
            record, = map(json.loads, Path(directory, "runs").read_text().splitlines())
            labels = " ".join(ElementTree.parse(f"{directory}/tail.svg").getroot().itertext())

        self.assertRegex(result.stdout, r"\nown-bulk +100 Mbit/s, 1024 KiB, 1 ms +[\d.]+ +[\d.]+ ")
        self.assertRegex(labels, r"(?s)anypsm, .*TCP, ")
        self.assertAlmostEqual(record["value"], record["tcp"] / record["ours"])
        for side in "ours", "tcp":
            figures = record["figures"][side]
            self.assertTrue(0 < figures["mbit"] < 100, figures)
            self.assertTrue(1 <= figures["p0"] <= record[side] <= figures["p100"] < elapsed_ms,
                            figures)


if __name__ == "__main__":
    if not NETWORK.exists() or not shutil.which("mpirun"):
        print("skipped: needs Open MPI")
        sys.exit(77)
    if subprocess.call([NETWORK, "-n", "1", "-d", "1", "true"], timeout=60) == 77:
        sys.exit(77)
    unittest.main()
