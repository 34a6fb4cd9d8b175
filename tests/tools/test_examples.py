"""The programs in examples/."""

import os
import signal
import subprocess
import unittest
from pathlib import Path

from common import SHM, TWO_HOSTS, UDP, call, need_two_hosts

HELLO, PINGPONG, DAMAGE = (os.environ[f"TEST_{name}"] for name in ("HELLO", "PINGPONG", "DAMAGE"))
ALL_SIZES = [0] + [1 << bit for bit in range(23)]


class Case(unittest.TestCase):
    def assert_table(self, result, sizes):
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        header, *rows, verdict = result.stdout.splitlines()
        self.assertEqual([int(row.split()[0]) for row in rows], sizes)
        for size, trips, latency_us, bandwidth in (map(float, row.split()) for row in rows):
            self.assertGreater(min(trips, latency_us), 0)
            # Each of the two figures is rounded.
            self.assertGreaterEqual(bandwidth, size / (latency_us + 0.001) - 0.1)
            self.assertLessEqual(bandwidth, size / (latency_us - 0.001) + 0.1)
        self.assertEqual(verdict, "All data verified.")


class OneHost(Case):
    def test_hello(self):
        result = call(HELLO, PSM2_UDP_IFACE="lo")
        self.assertEqual((result.returncode, result.stdout, result.stderr),
                         (0, "Hello from PSM2\n", ""))

    def test_pingpong_over_shm(self):
        self.assert_table(call(PINGPONG, "--time", "2", **SHM), ALL_SIZES)

    def test_pingpong_over_udp(self):
        self.assert_table(call(PINGPONG, "--time", "2", **UDP), ALL_SIZES)

    def test_pingpong_keeps_to_its_limits(self):
        result = call(PINGPONG, "--max-size", "5", "--iterations", "10", "--time", "60000", **SHM)
        self.assert_table(result, [0, 1, 2, 4, 5])
        self.assertEqual({row.split()[1] for row in result.stdout.splitlines()[1:-1]}, {"10"})

    def test_pingpong_notices_wrong_data(self):
        preload = f"{os.environ.get('LD_PRELOAD', '')} {DAMAGE}"
        result = call(PINGPONG, "--iterations", "1", LD_PRELOAD=preload,
                      ASAN_OPTIONS="verify_asan_link_order=0:detect_leaks=0", **SHM)
        self.assertEqual(result.returncode, 1)
        self.assertIn("wrong data at byte 63 of 64", result.stderr)

    def test_pingpong_notices_a_dead_peer(self):
        with subprocess.Popen([PINGPONG, "--time", "1000"], env={**os.environ, **SHM},
                              stdout=subprocess.PIPE, stderr=subprocess.PIPE) as leader:
            leader.stdout.readline()
            children = Path(f"/proc/{leader.pid}/task/{leader.pid}/children").read_text()
            os.kill(int(children), signal.SIGKILL)
            self.assertNotEqual(leader.communicate(timeout=60)[1], b"")
        self.assertNotEqual(leader.returncode, 0)

    def test_pingpong_refuses_bad_options(self):
        for options in (["--max-size", "4x"], ["--max-size", "4294967296"], ["--iterations", "0"],
                        ["--connect", "127.0.0.1"], ["stray"]):
            result = call(PINGPONG, *options)
            self.assertEqual(result.returncode, 2, options)
            self.assertIn(options[-1], result.stderr)


class TwoHosts(Case):
    @classmethod
    def setUpClass(cls):
        need_two_hosts()

    def test_pingpong(self):
        script = """on-host host-b "'$0' --connect host-a:4000" &
                    "$0" --listen 4000 --time 2 && wait $!"""
        self.assert_table(call(TWO_HOSTS, "sh", "-c", script, PINGPONG), ALL_SIZES)


if __name__ == "__main__":
    unittest.main()
