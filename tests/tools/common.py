"""What the tests of the tools share. CMakeLists.txt passes the paths in TEST_ variables."""

import os
import subprocess
import sys

TWO_HOSTS = os.environ["TEST_TWO_HOSTS"]
SHM = {"PSM2_DEVICES": "self,shm"}
UDP = {"PSM2_DEVICES": "self,hfi", "PSM2_HAL": "udp", "PSM2_UDP_IFACE": "lo"}


def call(*command, **variables):
    return subprocess.run(command, env={**os.environ, **variables}, timeout=100, text=True,
                          capture_output=True)


def need_two_hosts(*options):
    if subprocess.call([TWO_HOSTS, *options, "true"], timeout=60) == 77:
        sys.exit(77)
