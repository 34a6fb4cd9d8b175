"""Nodes, units and sysfs, as ordinary programs see them."""

import sys

from harness import ModelTest, main

CLASS = "/sys/class/infiniband"

# Prints the LIDs of some children that live at the same time.
CHILDREN = f"""
import os, sys
open("{CLASS}/hfi1_0/nctxts").close()
hold, release = os.pipe()
for _ in range(int(sys.argv[1])):
    answer, tell = os.pipe()
    if not os.fork():
        os.close(release)
        os.write(tell, open("{CLASS}/hfi1_0/ports/1/lid", "rb").read())
        os._exit(len(os.read(hold, 1)))
    print(int(os.read(answer, 99), 16), flush=True)
"""

# Prints the sysfs directory of each unit, found by way of its interrupts.
DISCOVERY = f"""
import glob, os, stat
for unit in range(2):
    assert stat.S_ISCHR(os.stat(f"/dev/hfi1_{{unit}}").st_mode)
    for device in glob.glob("{CLASS}/*/device"):
        assert os.readlink(device + "/driver").endswith("/hfi1")
        if any(os.path.exists(f"/proc/irq/{{irq}}/hfi1_{{unit}}")
               for irq in os.listdir(device + "/msi_irqs")):
            print(device.split("/")[-2], open(device + "/numa_node").read())
assert not os.path.exists("/dev/hfi1_2")
"""


class Nodes(ModelTest):
    def lids(self, options, count):
        run = self.passes(options, sys.executable, "-c", CHILDREN, str(count))
        return [int(lid) for lid in run.out.split()]

    def test_each_process_is_a_node(self):
        self.assertEqual(self.lids("", 3), [2, 3, 4])

    def test_processes_share_nodes_without_their_launcher(self):
        self.assertEqual(self.lids("--procs-per-node 2", 5), [1, 1, 2, 2, 3])

    def test_lids_leave_room_for_units_and_lmc(self):
        self.assertEqual(self.lids("--units 2 --lmc 3", 2), [24, 40])

    def test_node_can_be_named(self):
        script = f"PSM2_MODEL_NODE=4 cat {CLASS}/hfi1_0/ports/1/lid"
        self.assertEqual(self.shell("", script), ["0x5"])


class Units(ModelTest):
    def test_renamed(self):
        run = self.passes("--units 2 --renamed --numa-nodes 1,-1", sys.executable, "-c", DISCOVERY)
        self.assertEqual(run.out.split(), ["opap130s0", "1", "opap129s0", "-1"])

    def test_states(self):
        script = f"for f in phys_state state lid; do cat {CLASS}/hfi1_?/ports/1/$f; done"
        self.assertEqual(
            " ".join(self.shell("--units 3 --unit-down 0 --unit-init 1", script,
                                env={"PSM2_MODEL_NODE": "0"})),
            "2: Polling 5: LinkUp 5: LinkUp 1: DOWN 2: INIT 4: ACTIVE 0x0 0x0 0x3")

    def test_separate_rails_are_subnets(self):
        gids = self.shell("--units 2 --separate-rails", f"cat {CLASS}/hfi1_?/ports/1/gids/0")
        self.assertEqual(len({gid[:19] for gid in gids}), 2)

    def test_hidden_unit_is_only_in_sysfs(self):
        script = f"test -d {CLASS}/hfi1_0; test -c /dev/hfi1_1; cat /dev/hfi1_0 2>&1 || true"
        self.assertIn("such", self.shell("--units 2 --unit-hidden 0", script, env={"LC_ALL": "C"}))

    def test_no_permission(self):
        script = "test -c /dev/hfi1_0; test -w /dev/hfi1_0 || cat /dev/hfi1_0 2>&1 || true"
        self.assertIn("denied", self.shell("--no-permission", script, env={"LC_ALL": "C"}))

    def test_paths_are_those_of_a_real_host(self):
        words = self.shell("--credit-threshold 50", f"realpath {CLASS}/hfi1_0/device; "
                           "cat /sys/module/hfi1/parameters/user_credit_return_threshold")
        self.assertRegex(" ".join(words), r"^/sys/devices/pci\S+:81:00\.0 50$")


class Link(ModelTest):
    def test_only_early_credits_lose_a_management_packet(self):
        for options, lost in ("", 0), ("--quick-linkup", 0), ("--early-vl15", 1):
            run = self.passes(options, "cat", f"{CLASS}/hfi1_0/ports/1/state")
            self.assertEqual(run.out, "4: ACTIVE\n")
            self.assertEqual(run.counters["lost_management_packets"], lost)


if __name__ == "__main__":
    main()
