"""What the library and its tools say and do on hosts whose adapters are unusual.

usage: test_hosts.py PSM2-MODEL PSM2-INFO PINGPONG PROBE PSM2-RUN ASK [CASE]...
"""

import json
import os
import subprocess
import sys
import unittest

MODEL, INFO, PINGPONG, PROBE, PSM2_RUN, ASK = sys.argv[1:7]
UDP_ADVICE = "PSM2_HAL=udp PSM2_UDP_IFACE=ib0 "


def run(options, *command, **variables):
    result = subprocess.run([MODEL, "--strict-exit", *options.split(), "--", *command],
                            env={**os.environ, "PSM2_DEVICES": "self,hfi", **variables},
                            capture_output=True, text=True, timeout=100)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def info(options, **variables):
    return json.loads(run(options, INFO, "--json", **variables).stdout)


def warnings(report, text):
    return [warning["subject"] for warning in report["warnings"] if text in str(warning)]


class Advice(unittest.TestCase):
    def test_info_gives_each_kernel_its_whole_cure(self):
        for options, cure in [
            ("--iommu DMA", "or boot with iommu=pt; to run on UDP"),
            ("--driver linux-6.16 --iommu DMA", "keep the IOMMU on"),
            ("--driver linux-6.16", "remove iommu=pt"),
            ("--driver linux-6.16 --no-ipoib", "PSM2_UDP_IFACE and set PSM2_HAL=udp"),
        ]:
            with self.subTest(options):
                self.assertEqual(warnings(info(options), cure), ["endpoint"])

    def test_udp_works_where_the_adapter_does_not(self):
        for options in "--driver linux-6.16", "--chip 8":
            result = run(options, PINGPONG, "--iterations", "1", PSM2_HAL="udp",
                         PSM2_UDP_IFACE="lo")
            self.assertIn("All data verified.", result.stdout)
            self.assertNotIn("hfi1", result.stderr)

    def test_info_names_a_later_chip(self):
        report = info("--chip 8")
        self.assertEqual(report["adapters"][0]["state"], "unsupported")
        self.assertEqual(warnings(report, UDP_ADVICE), ["adapter"])
        self.assertEqual(warnings(info("--chip 8", PSM2_UDP_IFACE="lo"), "hfi1"), [])

    def test_a_working_adapter_draws_no_advice(self):
        self.assertEqual(warnings(info(""), "UDP"), [])

    def test_first_local_rank_warns_of_a_later_chip(self):
        for rank, count in ("0", 1), ("1", 0):
            result = run("--chip 8", PROBE, MPI_LOCALRANKID=rank)
            self.assertEqual(result.stderr.count(UDP_ADVICE), count)


class Container(unittest.TestCase):
    SECOND_ONLY = "--units 2 --unit-hidden 0"

    def test_queries_keep_the_kernels_numbers(self):
        self.assertEqual(run(self.SECOND_ONLY, PROBE).stdout.split(), ["0:0", "1:40"])

    def test_info_finds_the_adapter(self):
        report = info(self.SECOND_ONLY)
        self.assertEqual([adapter["name"] for adapter in report["adapters"]], ["hfi1_1"])
        self.assertIn("gen1", [way["name"] for way in report["transports"] if way["use"] == "used"])

    def test_messages_take_the_adapter_under_psm2_run(self):
        result = run(self.SECOND_ONLY, PSM2_RUN, PINGPONG, "--iterations", "1", PSM2_IDENTIFY="1")
        self.assertIn("All data verified.", result.stdout)
        self.assertIn("Omni-Path hfi1_1", result.stdout + result.stderr)

    def test_open_mpi_sees_the_ports_of_renamed_adapters(self):
        options = f"{self.SECOND_ONLY} --renamed --unit-down 0"
        found = run(options, PSM2_RUN, ASK, "glob", "/sys/class/infiniband/hfi1_*/ports/*/state")
        states = [run(options, ASK, "fopen", path).stdout for path in found.stdout.split()]
        self.assertEqual(sorted(states), ["1: DOWN\n", "4: ACTIVE\n"])

    def test_info_tells_of_a_missing_node(self):
        self.assertEqual(warnings(info("--unit-hidden 0"), UDP_ADVICE), ["adapter"])


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1] + sys.argv[7:])
