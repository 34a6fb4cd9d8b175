"""Jobs with a bubblewrap sandbox around each rank."""

import unittest

import evidence
from evidence import MIB, need
from launch import PSM2_RUN, Case, built, mpirun

# Each rank has its own users, processes, IPC and /dev/shm, no capability, and can write only to
# the directory where it meets Open MPI's daemon. The network is the host's.
SANDBOX = (need("bwrap", "bubblewrap"), "--ro-bind", "/", "/", "--bind", "/run/tmp", "/run/tmp",
           "--dev", "/dev", "--proc", "/proc", "--unshare-user", "--unshare-pid", "--unshare-ipc",
           "--cap-drop", "ALL", "--die-with-parent")


class Bubblewrap(Case):
    def datagrams_of_job(self, launcher, hosts):
        before = evidence.network_counters("eth0")
        output = self.output(*launcher, built("EXERCISE"), PSM2_IDENTIFY="1")
        after = evidence.network_counters("eth0")
        self.assert_on_library(output, hosts)
        self.assertEqual(output.count(f" of {len(hosts)} passed"), len(hosts), output)
        return after["InDatagrams"] - before["InDatagrams"], after["rx_bytes"] - before["rx_bytes"]

    def test_ranks_on_one_host_share_memory(self):
        # Open MPI's own shared memory, which would carry one-sided calls, needs a common /dev/shm.
        launcher = PSM2_RUN, mpirun(), "-n", "3", "--mca", "osc", "pt2pt", *SANDBOX
        self.assertEqual(self.datagrams_of_job(launcher, ["host-a"] * 3)[0], 0)

    def test_ranks_on_two_hosts_cross_the_link(self):
        job = mpirun(), "--host", "host-a:2,host-b:2", "-x", "PSM2_IDENTIFY"
        for launcher in (PSM2_RUN, *job, *SANDBOX), (*job, *SANDBOX, PSM2_RUN):
            datagrams, received = self.datagrams_of_job(launcher, ["host-a", "host-b"] * 2)
            self.assertGreater(datagrams, 100)
            self.assertGreater(received, 4 * MIB)


if __name__ == "__main__":
    unittest.main()
