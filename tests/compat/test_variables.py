"""Usage: test_variables.py PROGRAM PAGE INTEL-LIBRARY
Holds the page's lists of Intel's variables to what the library does, and to what Intel's reads.
"""

import re
import subprocess
import sys
import unittest
from pathlib import Path

PROGRAM, PAGE, INTEL = map(Path, sys.argv[1:])
NAME = r"(?:PSM2|HFI)_[A-Z0-9_]+"
HONOURED, IGNORED = (set(re.findall(rf"`({NAME})`", section)) for section in
                     re.split(r"### Honoured|### Ignored", PAGE.read_text())[1:])
MALFORMED = "?" * 1000


def complaints(names):
    environment = {"PSM2_DEVICES": "self", **dict.fromkeys(names, MALFORMED)}
    return subprocess.run([PROGRAM], env=environment, capture_output=True, text=True,
                          timeout=60).stderr


class Variables(unittest.TestCase):
    def test_the_honoured_are_read(self):
        self.assertIn("PSM2_DEVICES", HONOURED)
        for name in HONOURED:
            self.assertRegex(complaints([name]), rf"{name}=\?+ is not valid")

    def test_the_ignored_draw_no_complaint_or_hint(self):
        self.assertIn("did you mean", complaints(["PSM2_DEVICE"]))
        self.assertIn("PSM2_MULTI_EP", IGNORED)
        self.assertEqual(complaints(IGNORED), "")

    def test_none_is_left_out(self):
        if not INTEL.is_file() or b"anypsm" in INTEL.read_bytes():
            self.skipTest("Intel's libpsm2 is not installed")
        names = re.findall(rf"(?<=\0){NAME}(?=\0)", INTEL.read_text("latin-1"))
        self.assertIn("PSM2_DEVICES", names)
        self.assertEqual(set(names) - HONOURED - IGNORED, set())


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
