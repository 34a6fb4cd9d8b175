"""psm2-info, psm2-perf, and the library's own reports."""

import json
import os
import re
import subprocess
import sys
import threading
import unittest
from pathlib import Path

from common import SHM, TWO_HOSTS, UDP, call, need_two_hosts

INFO, PERF, STUCK, DAMAGE = (
    os.environ[f"TEST_{name}"] for name in ("INFO", "PERF", "STUCK", "DAMAGE"))
SETTINGS_PAGE = Path(__file__).resolve().parents[2] / "docs/settings.md"


class Info(unittest.TestCase):
    def report(self, **variables):
        result = call(INFO, "--json", **{"PSM2_UDP_IFACE": "lo", **variables})
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        return {section: {item.get("name") or item["subject"]: item for item in items}
                for section, items in json.loads(result.stdout).items() if isinstance(items, list)}

    def test_says_what_would_be_used_and_why(self):
        report = self.report(**UDP)
        self.assertEqual({name: item["use"] for name, item in report["transports"].items()},
                         {"self": "used", "shm": "not used", "udp": "used", "gen1": "not used"})
        self.assertIn("udp on lo, 127.0.0.1:", report["transports"]["udp"]["reason"])
        self.assertEqual([(name, item["reason"]) for name, item in report["interfaces"].items()
                          if item["use"] != "not chosen"], [("lo", "PSM2_UDP_IFACE names it")])
        self.assertEqual(report["settings"]["PSM2_HAL"]["value"], "udp")

    def test_warns_of_a_small_socket_buffer(self):
        self.assertNotIn("net.core.rmem_max",
                         self.report(**UDP, PSM2_UDP_BUFFER="16384")["warnings"])
        warning = self.report(**UDP, PSM2_UDP_BUFFER=str(1 << 30))["warnings"]["net.core.rmem_max"]
        self.assertIn(f"net.core.rmem_max={1 << 30}", warning["cure"])

    def test_shows_what_would_fail(self):
        odd = 'no"such\\thing'
        report = self.report(PSM2_HAL="udp", PSM2_UDP_IFACE=odd)
        self.assertEqual(report["transports"]["udp"]["use"], "fails")
        self.assertEqual(report["settings"]["PSM2_UDP_IFACE"]["value"], odd)
        self.assertIn(odd, report["warnings"]["endpoint"]["problem"])

    def test_a_refused_setting_leaves_no_transport(self):
        report = self.report(PSM2_UDP_PORT_RANGE="9-1", PSM2_NO_VERBOSE_ERRORS="1")
        self.assertEqual(report["transports"], {})
        self.assertIn("PSM2_UDP_PORT_RANGE=9-1", report["warnings"]["endpoint"]["problem"])

    def test_warns_of_settings_that_have_no_effect(self):
        for name, complaint in ("PSM2_MTU", "PSM2_MTU=x"), ("PSM2_COUNTER", "PSM2_COUNTERS?"):
            warnings = self.report(**{name: "x"}, PSM2_IDENTIFY="1")["warnings"]
            self.assertIn(complaint, warnings["settings"]["problem"])
            self.assertNotIn("endpoint", warnings)

    def test_an_empty_value_is_none(self):
        setting = self.report(PSM2_HAL="")["settings"]["PSM2_HAL"]
        self.assertEqual((setting["value"], setting["origin"]), ("auto", "default"))

    def test_prints_text(self):
        self.assertRegex(call(INFO, **SHM).stdout, r"^anypsm .*\n\ntransports:\n  self +used")
        self.assertEqual(call(INFO, "extra").returncode, 2)

    def test_the_manual_has_every_setting_with_its_default(self):
        rows = dict(re.findall(r"^\| `(\w+)` \| `?(.*?)`? \|", SETTINGS_PAGE.read_text(), re.M))
        result = subprocess.run([INFO, "--json"], env={**SHM, "PSM2_CONFIG": "/dev/null"},
                                text=True, capture_output=True)
        defaults = {item["name"]: item["value"] for item in json.loads(result.stdout)["settings"]}
        self.assertEqual(rows, {**defaults, "PSM2_DEVICES": "self,shm,hfi"})


class Perf(unittest.TestCase):
    def test_measures_each_size(self):
        for transport, name in (SHM, "shm"), (UDP, "network"):
            result = call(PERF, "--json", "--time", "1", "--max-size", "100000", **transport)
            self.assertEqual((result.returncode, result.stderr), (0, ""))
            self.assertEqual(json.loads(result.stdout)["transport"], name)
            sizes = json.loads(result.stdout)["sizes"]
            self.assertEqual([row["bytes"] for row in sizes],
                             [0, 8, 32, 128, 512, 2048, 8192, 32768, 100000])
            for row in sizes:
                self.assertGreater(min(row["latency_us"], row["messages_per_s"]), 0)
                # The rate is rounded to 1 message, and the bandwidth to 0.1 MB, a second.
                self.assertAlmostEqual(row["bandwidth_mb_s"],
                                       row["bytes"] * row["messages_per_s"] / 1e6,
                                       delta=0.1 + row["bytes"] / 1e6)

    def test_notices_wrong_data(self):
        result = call(PERF, "--time", "1", "--max-size", "64", LD_PRELOAD=DAMAGE,
                      ASAN_OPTIONS="verify_asan_link_order=0:detect_leaks=0", **SHM)
        self.assertEqual((result.returncode, result.stdout), (1, ""))
        self.assertIn("wrong data", result.stderr)

    def test_notices_lost_output(self):
        result = call("sh", "-c", '"$0" --time 1 --max-size 0 >/dev/full', PERF, **SHM)
        self.assertEqual(result.returncode, 1)
        self.assertIn("cannot write", result.stderr)

    def test_refuses_bad_usage(self):
        for words in ["--max-size", "4194305"], ["--time", "0"], ["-l", "1", "-c", "a:1"], ["x"]:
            self.assertEqual(call(PERF, *words, **SHM).returncode, 2, words)


class PerfBetweenHosts(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        need_two_hosts("--loss", "2")

    def test_counts_losses_and_resends(self):
        script = f"on-host host-b '{PERF}' -l 7000 >/dev/null & '{PERF}' -j -t 1 -c host-b:7000"
        result = call(TWO_HOSTS, "--loss", "2", "--loss-udp", "sh", "-c", f"{script} && wait $!")
        self.assertEqual(result.returncode, 0, result.stderr)
        report = json.loads(result.stdout)
        self.assertGreater(report["losses"], 0)
        self.assertGreater(report["resends"], 0)


class Reports(unittest.TestCase):
    def get_stuck(self, way, lines, **variables):
        """The first lines that it prints while stuck, and the rest."""
        environment = {**os.environ, "PSM2_STUCK_SECONDS": "1", **variables}
        with subprocess.Popen([STUCK, way], env=environment, text=True, stdin=subprocess.PIPE,
                              stderr=subprocess.PIPE) as process:
            deadline = threading.Timer(60, process.kill)
            deadline.start()
            first = "".join(process.stderr.readline() for _ in range(lines))
            process.stdin.close()
            rest = process.stderr.read()
            deadline.cancel()
        self.assertEqual(process.returncode, 0, first + rest)
        return first, rest

    def test_a_stuck_receive_shows_the_nearest_message_first(self):
        for way, transport, state in ("wait", SHM, "shm: it is alive"), ("poll", UDP, "flow 0: 0"):
            self.assertRegex(
                self.get_stuck(way, 4, **transport)[0],
                r"waiting for \d+ s to receive tag 00000070\.0+\.0+, selector f+\..* from rank 1\n"
                rf".*rank 1, by .*{state}.*\n"
                r".*unmatched: tag 00000071.*, 4 bytes, from rank 1\n.*unmatched: tag 000f0f0f")

    def test_a_stuck_receive_from_anyone_shows_a_peer(self):
        self.assertRegex(self.get_stuck("any", 2, **UDP)[0],
                         r"from anyone\n.*rank 1, by network: .*flow 0")

    def test_a_stuck_send_names_its_peer(self):
        self.assertRegex(self.get_stuck("send", 2, **UDP)[0],
                         r"to send tag 00000070.* to rank 1: .*needs a matching receive\n.*window")

    def test_a_peer_goes_by_the_rank_that_its_launcher_gave(self):
        for transport, variables in (
                (SHM, {"OMPI_COMM_WORLD_RANK": "7", "SLURM_PROCID": "0"}),
                (UDP, {"PMIX_RANK": "7"}),
                (SHM, {"OMPI_COMM_WORLD_RANK": "-1", "PMIX_RANK": "3x", "PMI_RANK": "9" * 30,
                       "SLURM_PROCID": "7"})):
            self.assertRegex(self.get_stuck("send", 1, **transport, **variables)[0],
                             r"to rank 7 \(rank 1\) at (udp|epid) ")

    def test_counters_give_the_bytes_of_each_transport(self):
        for transport, used, unused in (SHM, "shm", "network"), (UDP, "network", "shm"):
            report = self.get_stuck("wait", 0, PSM2_COUNTERS="1", **transport)[1]
            self.assertIn(f"{used}: sent=3 sent_bytes=7 received=0 received_bytes=0", report)
            self.assertIn(f"{used}: sent=0 sent_bytes=0 received=3 received_bytes=7", report)
            self.assertEqual(report.count(f"{unused}: sent=0 sent_bytes=0 received=0 "), 2)
            self.assertEqual("packets_resent=" in report, transport is UDP)


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    unittest.main()
