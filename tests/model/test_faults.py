"""Random faults, and the capture file."""

import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

from harness import SCENARIOS, ModelTest, main

FECN = 0x80


def packets_of(capture):
    data = Path(capture).read_bytes()
    at = 24
    while at < len(data):
        length, = struct.unpack_from("=I", data, at + 8)
        yield data[at + 32:at + 16 + length]
        at += 16 + length


class Faults(ModelTest):
    def test_chaos_counts_every_kind_in_a_short_run(self):
        for seed in range(5):
            counters = self.passes(f"--chaos --seed {seed}", SCENARIOS, "short_flood").counters
            kinds = {name: count for name, count in counters.items() if name.startswith("fault_")}
            self.assertEqual(len(kinds), 23)
            self.assertEqual([name for name in kinds if not kinds[name]], [])
            self.assertEqual(sum(kinds.values()), counters["faults"])
            self.assertEqual(counters["broken_rules"], 0)

    def test_chaos_harms_one_packet_in_500(self):
        counters = self.passes("--chaos", SCENARIOS, "long_flood").counters
        self.assertGreater(counters["faults"] * 500, counters["pio_packets"])

    def test_chaos_strikes_recoveries_unless_told_not_to(self):
        def strikes(options):
            runs = [self.passes(f"--chaos --seed {seed} {options}", SCENARIOS, "short_flood")
                    for seed in range(3)]
            return sum(run.counters["struck_acks"] + run.counters["struck_resets"] for run in runs)

        self.assertGreater(strikes(""), 0)
        self.assertEqual(strikes("--strike-recovery 0"), 0)

    def test_one_kind_can_be_left_out(self):
        counters = self.passes("--loss 0 --chaos", SCENARIOS, "short_flood").counters
        self.assertEqual(counters["fault_loss"], 0)
        self.assertGreater(counters["fault_duplicate"], 0)

    def test_there_are_none_unasked(self):
        self.assertEqual(self.passes("", SCENARIOS, "short_flood").counters["faults"], 0)

    def marked_packets(self, seed):
        with tempfile.NamedTemporaryFile() as capture:
            self.passes(f"--fecn 20 --seed {seed} --pcap {capture.name}", SCENARIOS, "short_flood")
            return [i for i, packet in enumerate(packets_of(capture.name)) if packet[12] & FECN]

    def test_seed_picks_the_packets(self):
        marked = self.marked_packets(7)
        self.assertIn(len(marked), range(35, 70))
        self.assertEqual(marked, self.marked_packets(7))
        self.assertNotEqual(marked, self.marked_packets(8))


class Capture(ModelTest):
    def test_wireshark_decodes_it(self):
        if not shutil.which("tshark"):
            self.skipTest("tshark is not installed")
        fields = ["opa.9b.dlid", "opa.bth.p_key", "opa.bth.psn", "opa.kdeth.kver", "_ws.malformed"]
        with tempfile.NamedTemporaryFile() as capture:
            self.passes(f"--pcap {capture.name}", SCENARIOS, "sdma_splits_eager")
            table = subprocess.run(["tshark", "-n", "-r", capture.name, "-Tfields",
                                    *(f"-e{field}" for field in fields)],
                                   capture_output=True, text=True, check=True).stdout
        self.assertEqual([[int(word, 0) for word in line.split()] for line in table.splitlines()],
                         [[1, 0x8001, psn, 1] for psn in (0x7fffffff, 0, 1)])


if __name__ == "__main__":
    main()
