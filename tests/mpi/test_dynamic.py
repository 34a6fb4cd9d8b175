"""Open MPI jobs that spawn others, or connect to them, on another host."""

import re
import shlex
import time
import unittest

from evidence import need
from launch import DEADLINE_S, PSM2_RUN, Case, built, mpirun

MEET = built("MEET")
MPIRUN = mpirun(), "--host", "host-a:2,host-b:2"
KEY = "0f1e2d3c-4b5a-6978-8796-a5b4c3d2e1f0"


class Spawn(Case):
    def assert_spawns(self, launcher, parents, children):
        output = self.output(*launcher, MEET, "spawn", "host-b", str(children), PSM2_IDENTIFY="1")
        self.assert_on_library(output, ["host-a"] * parents + ["host-b"] * children)
        self.assertCountEqual(map(int, re.findall(r"traded with (\d+)", output)),
                              [children] * parents + [parents] * children, output)
        self.assertEqual(output.count("will abort"), parents + children, output)

    def test_either_job_may_be_on_one_host(self):
        for parents, children in (2, 1), (1, 2):
            self.assert_spawns([PSM2_RUN, *MPIRUN, "-n", str(parents)], parents, children)

    def test_psm2_run_may_follow_mpirun(self):
        self.assert_spawns([*MPIRUN, "-x", "PSM2_IDENTIFY", "-n", "2", PSM2_RUN], 2, 2)


class OneHost(Case):
    JOB = PSM2_RUN, mpirun(), "-n", "2", MEET

    def test_the_users_devices_win(self):
        site = self.write("site", "psm2_devices = self,hfi\n")
        for variables, transports in (({"PSM2_DEVICES": "self,shm"}, "self, shm\n"),
                                      ({"PSM2_CONFIG": site}, "self, UDP")):
            output = self.output(*self.JOB, PSM2_IDENTIFY="1", **variables)
            self.assertEqual(output.lower().count(transports.lower()), 2, output)

    def test_runs_with_no_network(self):
        output = self.output(*self.JOB[:-1], "sh", "-c", "printenv PSM2_DEVICES")
        self.assertEqual(output.split(), ["self,shm,hfi"] * 2)
        self.assert_on_library(
            self.output("unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh",
                        *self.JOB, PSM2_IDENTIFY="1"), ["host-a"] * 2)

    def test_does_without_a_network_that_cannot_be_opened(self):
        for setting, left_out in (({"PSM2_UDP_IFACE": "eth9"}, 2),
                                  ({"PSM2_UDP_PORT_RANGE": "5000-5000"}, 1)):
            output = self.output(*self.JOB, PSM2_IDENTIFY="1", **setting)
            self.assert_on_library(output, ["host-a"] * 2)
            self.assertEqual(output.count("goes on without the network"), left_out, output)

    def test_fails_if_the_user_asked_for_that_network(self):
        output = self.failure(*self.JOB, PSM2_UDP_IFACE="eth9", PSM2_DEVICES="self,shm,hfi")
        self.assertNotIn("goes on", output)


class ConnectAndAccept(Case):
    def start_both(self, **variables):
        address = self.home / "server"
        self.start(need("ompi-server", "openmpi-bin"), "--no-daemonize", "--report-uri", address)
        deadline = time.monotonic() + DEADLINE_S
        while not (address.exists() and address.read_text().endswith("\n")):
            self.assertLess(time.monotonic(), deadline, "ompi-server did not start")
            time.sleep(0.02)
        # Each mpirun runs where its ranks do: Open MPI 4.1.4's crashes otherwise, on any transport.
        words = ["env", *(f"{name}={value}" for name, value in variables.items()), PSM2_RUN,
                 mpirun(), "--allow-run-as-root", "--oversubscribe", "--bind-to", "none",
                 "--ompi-server", f"file:{address}", "-n", "2", MEET]
        port = self.home / "port"
        return [self.start("on-host", host, "exec", shlex.join(map(str, [*words, role, port])))
                for host, role in (("host-a", "accept"), ("host-b", "connect"))]

    def test_jobs_with_one_key_meet(self):
        jobs = self.start_both(PSM2_JOB_KEY=KEY, PSM2_IDENTIFY="1")
        for job, host in zip(jobs, ("host-a", "host-b")):
            output = self.finish(job)
            self.assert_on_library(output, [host] * 2)
            self.assertEqual(output.count("traded with 2"), 2, output)

    def test_jobs_without_are_told_of_it(self):
        jobs = self.start_both()
        deadline = time.monotonic() + DEADLINE_S
        while all(job.poll() is None for job in jobs) and time.monotonic() < deadline:
            time.sleep(0.02)
        ended = [job for job in jobs if job.poll() is not None]
        self.assertTrue(ended, "neither job ended")
        self.assertIn("PSM2_JOB_KEY", self.finish(ended[0], succeeds=False))


if __name__ == "__main__":
    unittest.main()
