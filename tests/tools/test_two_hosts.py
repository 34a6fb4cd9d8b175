"""The two-host rig, on which other tests rest their claims."""

import re
import signal
import subprocess
import sys
import unittest

from common import TWO_HOSTS, need_two_hosts

SEND_DATAGRAMS = """
import socket
with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp:
    udp.sendto(b"", ("host-b", 9))
    try:
        socket.create_connection(("host-b", 9))  # returns once the neighbour is known
    except ConnectionRefusedError:
        pass
    for _ in range(2000):
        udp.sendto(b"", ("host-b", 9))
"""


def output(*arguments):
    return subprocess.check_output([TWO_HOSTS, *arguments], timeout=60, text=True)


class TwoHosts(unittest.TestCase):
    def test_the_hosts_are_apart(self):
        look = "hostname; ls /dev/shm; cat /sys/class/net/eth0/mtu; echo word=$WORD"
        script = f"touch /dev/shm/mine; export WORD=a; {look}; on-host host-b '{look}'"
        self.assertEqual(output("--mtu", "1400", "sh", "-c", script).split(),
                         ["host-a", "mine", "1400", "word=a", "host-b", "1400", "word="])

    def test_the_status_is_passed_on(self):
        self.assertEqual(subprocess.call([TWO_HOSTS, "sh", "-c", "exit 42"], timeout=60), 42)

    def test_loss_is_as_asked(self):
        counter = output("--loss", "25", "--loss-udp", "sh", "-c",
                         '"$0" -c "$1" && on-host host-b nft list counter netdev loss dropped',
                         sys.executable, SEND_DATAGRAMS)
        # The standard deviation is 19.
        self.assertAlmostEqual(int(re.search(r"packets (\d+)", counter)[1]), 500, delta=200)

    def test_no_process_outlives_a_kill(self):
        rig = subprocess.Popen([TWO_HOSTS, "on-host", "host-b", "echo up; sleep 100"],
                               stdout=subprocess.PIPE)
        self.assertEqual(rig.stdout.readline(), b"up\n")
        rig.kill()
        rig.communicate(timeout=30)  # A survivor would hold the pipe open.
        self.assertEqual(rig.returncode, -signal.SIGKILL)


if __name__ == "__main__":
    need_two_hosts("--loss", "1")
    unittest.main()
