"""Jobs under a real Slurm, whose two nodes are the hosts of two-hosts."""

import time
import unittest

import evidence
from evidence import need
from launch import PSM2_RUN, UNUSED, Case, built, mpirun

CONFIGURATION = """ClusterName=test
SlurmctldHost=host-a
SlurmUser=root
AuthType=auth/none
CredType=cred/none
StateSaveLocation={home}
SlurmdSpoolDir=/run/tmp
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
SlurmctldLogFile={home}/controller.log
SlurmdLogFile={home}/%n.log
TmpFS=/run/tmp
MailProg=/bin/true
ProctrackType=proctrack/pgid
TaskPlugin=task/none
SlurmdParameters=config_overrides
NodeName=host-a,host-b CPUs=2
PartitionName=all Nodes=ALL Default=YES
"""
HOSTS = ["host-a", "host-a", "host-b", "host-b"]
EXERCISE = built("EXERCISE")
CONTROLLER, NODE = need("slurmctld", "slurmctld"), need("slurmd", "slurmd")
need("srun", "slurm-client")


class Slurm(Case):
    def start(self, *command, **variables):
        return super().start(*command, SLURM_CONF=self.home / "slurm.conf", **variables)

    def start_cluster(self):
        configuration = self.write("slurm.conf", CONFIGURATION.format(home=self.home))
        # No plugin here uses cgroups, but slurmd wants to be told of some.
        self.write("cgroup.conf", "CgroupPlugin=cgroup/v1\nCgroupMountpoint=/run/tmp\n")
        self.start(CONTROLLER, "-D", "-c")
        for host in "host-a", "host-b":
            self.start("on-host", host, f"SLURM_CONF={configuration} exec {NODE} -D")
        deadline = time.monotonic() + 15
        while self.output("sinfo", "--noheader", "--format", "%D %t") != "2 idle\n":
            self.assertLess(time.monotonic(), deadline, "the nodes did not come up")
            time.sleep(0.2)

    def assert_job_crosses_the_link(self, *launcher):
        before = evidence.network_counters("eth0")
        output = self.output(*launcher, EXERCISE, PSM2_IDENTIFY="1")
        after = evidence.network_counters("eth0")
        self.assert_on_library(output, HOSTS)
        self.assertEqual(output.count(" of 4 passed"), 4, output)
        self.assertGreater(after["rx_bytes"] - before["rx_bytes"], 4 * evidence.MIB)
        self.assertGreater(after["InDatagrams"] - before["InDatagrams"], 100)

    def test_jobs(self):
        self.start_cluster()
        size = "--nodes", "2", "--ntasks", "4"
        srun = "srun", "--mpi=pmix", *size
        for launcher in ((*srun, PSM2_RUN), (PSM2_RUN, *srun),
                         ("salloc", *size, PSM2_RUN, mpirun(), "--mca", "plm", "slurm")):
            with self.subTest(launcher):
                self.assert_job_crosses_the_link(*launcher)
                self.assertEqual(self.output(*launcher, built("MEET")).count("will abort"), 4)
        with self.subTest("a job that does not use the library"):
            output = self.output(*srun, PSM2_RUN, built("MEET"), OMPI_MCA_pml="ob1")
            self.assertEqual(output.count(UNUSED), 1, output)
        with self.subTest("tasks that are not MPI"):
            self.assertNotRegex(self.output("srun", "--mpi=none", *size, PSM2_RUN, "env"),
                                "(?m)^PSM2_")


if __name__ == "__main__":
    unittest.main()
