"""A misspelt parameter of the libfabric provider draws a hint, and a right one none."""
import os
import re
import unittest

from user import BUILD, need, run


class Hints(unittest.TestCase):
    def hints(self, *variables):
        output = run("fi_info", FI_PROVIDER="anypsm", **dict.fromkeys(variables, "1"),
                     FI_PROVIDER_PATH=BUILD / os.environ["TEST_LIBDIR"] / "libfabric")
        return sorted(re.findall(r"(\w+) is not a setting; did you mean (\w+)\?", output))

    def test_each_mistake_is_named_once(self):
        meant = {"FI_ANYPSM_IDENTFY": "FI_ANYPSM_IDENTIFY", "fi_anypsm_mtu": "FI_ANYPSM_MTU",
                 "FI_ANYPSM_INTERFACE": "FI_ANYPSM_UDP_IFACE", "FI_ANYPSM_JOB_KEY": "PSM2_JOB_KEY",
                 "FI_ANYPSM_CONFIG": "PSM2_CONFIG"}
        self.assertEqual(self.hints(*meant), sorted(meant.items()))

    def test_other_names_draw_none(self):
        self.assertEqual(self.hints("FI_ANYPSM_IDENTIFY", "FI_ANYPSM_COLOUR", "FI_ANYPSM_",
                                    "FI_ANYPSM_" + "X" * 500), [])


if __name__ == "__main__":
    need("fi_info")
    unittest.main()
