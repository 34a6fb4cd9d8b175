"""What the user of Open MPI sees when something stands between its two hosts."""

import re
import subprocess
import unittest

from evidence import need
from launch import (BOTH_HOSTS, DEADLINE_S, LAUNCH_RACE, PSM2_RUN, Case, built, firewall, mpirun,
                    on_host_b)

JOB = PSM2_RUN, mpirun(), *BOTH_HOSTS, built("INTERLUDE")
need("nft", "nftables")


def shell(command):
    subprocess.run(command, shell=True, check=True, timeout=DEADLINE_S)


class Failures(Case):
    def setUp(self):
        super().setUp()
        self.addCleanup(shell, on_host_b("nft flush ruleset"))

    def assert_comes_through(self, interlude):
        self.assertCountEqual(self.output(*JOB, interlude).splitlines(),
                              ["rank 0 came through", "rank 1 came through"])

    def test_a_short_reject_is_survived_in_silence(self):
        self.assert_comes_through(on_host_b(firewall("reject")) + "; (sleep 0.5; "
                                  + on_host_b("nft flush ruleset") + ") &")

    def test_a_firewall_that_knows_nothing_of_the_job_is_opened(self):
        self.assert_comes_through(on_host_b(firewall("ct state established accept", "drop")))

    def test_a_silent_peer_ends_the_job(self):
        self.addCleanup(shell, "nft flush ruleset")
        drop = firewall("drop")  # on both, or the first to give up would tell the other
        output = self.failure(*JOB, f"{drop} && {on_host_b(drop)}", PSM2_PEER_TIMEOUT="2s")
        # If the firewall came before rank 1's reply was acknowledged, rank 1 gives up first.
        self.assertRegex(output, r"lost rank (1 at udp 192\.0\.2\.2|0 at udp 192\.0\.2\.1):\d+: "
                         "it was silent for PSM2_PEER_TIMEOUT.* 1 completed sends")
        self.assertIn("aborting", output)

    def test_a_connect_that_is_prohibited_says_so(self):
        shell(on_host_b(firewall("reject with icmp type admin-prohibited")))
        job = self.start("timeout", str(DEADLINE_S), *JOB, "true")
        self.assertRegex(next((line for line in job.stdout if not re.match(LAUNCH_RACE, line)), ""),
                         r"still connecting .* 192\.0\.2\.2:\d+.*administratively prohibited")
        shell(on_host_b("nft flush ruleset"))
        self.assertEqual(self.finish(job).count("came through"), 2)

    def test_a_failed_open_names_its_variable(self):
        self.assertIn("PSM2_UDP_IFACE=eth9", self.failure(
            *JOB[:2], "--mca", "pml", "cm", *JOB[2:], "true", PSM2_UDP_IFACE="eth9"))
        self.assertIn("PSM2_UDP_PORT_RANGE=5000-5000 has no free port", self.failure(
            *JOB[:2], "--mca", "pml", "cm", "--host", "host-a:2,host-b", JOB[-1], "true",
            PSM2_UDP_PORT_RANGE="5000-5000"))


if __name__ == "__main__":
    unittest.main()
