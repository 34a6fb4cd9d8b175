"""Has tshark decode packets with the dissector.  Run Traffic and Sealed under loopback-only."""
import os
import re
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
import time
import unittest
from collections import Counter, defaultdict
from pathlib import Path
from xml.etree import ElementTree

SOURCE = Path(__file__).resolve().parents[2]
OPCODES = {name: int(value, 16) for name, value in
           re.findall(r"X\((\w+), (0x\w+)\)", (SOURCE / "src/ptl_ips/path/wire.h").read_text())}
VERSION = int(re.findall(r"WIRE_VERSION = (\d+)", (SOURCE / "src/ptl_ips/wire.h").read_text())[0])
SEQUENCED = [name for name, value in OPCODES.items() if value < OPCODES["EXPECTED"]]
FIRST_PORT, PORTS = 40000, "40000-40007"
TAG_DATA, LARGEST = 2, 1 << 20  # of examples/pingpong.c
PINGPONG = [os.environ["TEST_PINGPONG"], "--iterations", "1", "--max-size", str(LARGEST)]


def decode(capture):
    """Each datagram as a list of its packets, and each of those as a dictionary of its fields."""
    output = subprocess.run(
        ["tshark", "-n", "-X", f"lua_script:{SOURCE}/tools/wireshark/anypsm.lua", "-r", "-",
         "-T", "pdml", "-J", "anypsm udp"], input=capture, capture_output=True, check=True).stdout
    if re.search(rb"_ws\.lua\.error", output):
        raise AssertionError(re.findall(rb".*Lua Error.*", output)[:3])
    return [[{**fields_of(packet), "port": port_of(datagram)}
             for packet in datagram.findall("proto[@name='anypsm']")]
            for datagram in ElementTree.fromstring(output)]


def port_of(datagram):
    port = datagram.find(".//field[@name='udp.srcport']")
    return None if port is None else int(port.get("show"))


def fields_of(packet):
    fields = {}
    for field in packet.iter("field"):
        name, shown = field.get("name").removeprefix("anypsm."), field.get("show", "")
        if name == "opcode":
            fields[name] = field.get("showname").split()[1]
        elif name in ("payload", "data", "buffered", "ciphertext", "seal_tag", "token",
                      "sealed_proof"):
            fields[name] = bytes.fromhex(field.get("value"))
        elif name == "tid":
            fields.setdefault("tids", []).append(int(shown, 0))
        elif shown in ("True", "False"):
            fields[name] = shown == "True"
        else:
            fields[name] = int(shown, 0) if re.fullmatch(r"0x\w+|\d+", shown) else shown
    return fields


def capture_of(datagrams):
    """A pcap file of raw IPv4."""
    capture = struct.pack("<IHHiIII", 0xa1b2c3d4, 2, 4, 0, 0, 65535, 228)
    for datagram in datagrams:
        size, loopback = 28 + len(datagram), socket.inet_aton("127.0.0.1")
        capture += struct.pack("<4I", 0, 0, size, size)
        capture += struct.pack(">BBHIBBH4s4s", 0x45, 0, size, 0, 64, 17, 0, loopback, loopback)
        capture += struct.pack(">4H", FIRST_PORT, FIRST_PORT + 1, size - 20, 0) + datagram
    return capture


def header(opcode, bits=0, words=(0, 0, 0, 0, 0)):
    """@words are those from 2 to 6."""
    return struct.pack("<QB11xI12x5I", 0x1234, opcode, bits, *words)


class Opcodes(unittest.TestCase):
    def test_those_of_the_wire_are_known_and_no_other(self):
        datagrams = decode(capture_of(header(value) + bytes(256) for value in range(256)))
        known = {packets[0]["opcode"]: value for value, packets in enumerate(datagrams) if packets}
        self.assertIn("TINY", OPCODES)
        self.assertEqual(known, OPCODES)

    def test_short_packets_do_not_upset_it(self):
        sizes = range(1, 56 + 256)
        datagrams = decode(capture_of(
            (header(OPCODES[name]) + struct.pack("<H254x", VERSION))[:size]
            for name in ("TINY", "OFFER", "REGION", "CLOSE", "SEALED", "CONNECT")
            for size in sizes))
        self.assertEqual([bool(packets) for packets in datagrams],
                         6 * [size >= 56 and size % 8 == 0 for size in sizes])


class Fields(unittest.TestCase):
    """Those that share a word, or whose place depends on a bit.  None means that one is absent."""

    ANSWER, TIMED, DUPLICATE, OVERRUN = 1 << 22, 1 << 23, 1 << 24, 1 << 25
    REPORT = 11, 12, 13, 15 << 16 | 14, 16

    def check(self, datagram, **expected):
        (packet,), = decode(capture_of([datagram]))
        self.assertEqual({name: packet.get(name) for name in expected}, expected)

    def test_a_plain_report(self):
        self.check(header(OPCODES["NAK"], self.DUPLICATE, self.REPORT), duplicate=True, timed=False,
                   seen=13, senders=14, granted_packets=15, timed_psn=None, ack_delay=None,
                   rate_code=0, mean_rate=None, overrun=False)

    def test_a_report_of_an_overrun(self):
        self.check(header(OPCODES["NAK"], self.OVERRUN, self.REPORT), overrun=True, duplicate=False)

    def test_a_report_that_times_a_packet(self):
        self.check(header(OPCODES["ACK"], self.TIMED, self.REPORT), duplicate=False, timed=True,
                   timed_psn=11, clock=12, ack_delay=16, epoch=None, time=None)

    def test_a_report_that_times_a_probe(self):
        self.check(header(OPCODES["ACK"], self.TIMED | self.ANSWER, self.REPORT), epoch=11, time=12,
                   ack_delay=16, timed_psn=None, clock=None)

    def test_the_rate_lies_above_the_pause(self):
        code = 10 << 5 | 7
        self.check(header(OPCODES["RNR"], code << 5 | 19), pause=19, rate_code=code,
                   mean_rate=39.5 * 1024)

    def test_an_offer_describes_its_head(self):
        self.check(header(OPCODES["OFFER"], 1 << 23) + struct.pack("<QII", 1 << 33, 1408, 7),
                   head=True, staged=False, long_length=1 << 33, head_length=1408, head_psn=7)

    def test_the_senders_lie_above_a_grants_flow(self):
        self.check(header(OPCODES["GRANT"], 0x1fff << 3 | 2), data_flow=2, grant_senders=0x1fff,
                   flow=0)

    def test_a_probe_asks_for_its_backlog(self):
        self.check(header(OPCODES["PROBE"], 1 << 16 | 40000), backlog=40000, flow=1)

    def test_a_hello_of_this_version(self):
        hello = struct.pack("<H62x4H184x", VERSION, 2048, 3276, 31, 2)
        self.check(header(OPCODES["CONNECT"]) + hello, credits=2048, queue_kib=3276, psn_bits=31,
                   flows=2)

    def test_a_hello_lists_only_as_many_addresses_as_it_says(self):
        address = struct.pack("<16s2H", socket.inet_pton(socket.AF_INET6, "fd00::7"), 99,
                              0x8000 | 250)
        hello = struct.pack("<H70xIH2B", VERSION, 5, 8912, 3, 1) + address + b"\xff" * 156
        self.check(header(OPCODES["ACCEPT"]) + hello, rank=5, most_mtu=8912, via=3, address_count=1,
                   address="fd00::7", address_port=99, link_speed=250, link_hinted=True)

    def test_a_piece_has_its_place_in_the_packet(self):
        self.check(header(OPCODES["PIECE"], 2 << 16, (8968, 0, 0, 0, 1408)) + bytes(8), flow=2,
                   whole_length=8968, offset=1408, payload=bytes(8))

    def test_a_more_has_a_short_header(self):
        more = struct.pack("<QB2xB", 0x1234, OPCODES["MORE"], 0x40 | 2)
        self.check(more + struct.pack(">I", 1 << 31 | 9) + struct.pack("<2I", 7, 5) + b"8 bytes.",
                   flow=2, psn=9, wants_ack=True, conn=7, ack=5, payload=b"8 bytes.", sender=None)

    def test_data_has_its_place_in_the_grant(self):
        self.check(header(OPCODES["DATA"], 0, (9000, 7, 0, 1, 4096)), grant_length=9000,
                   receive_id=7, grant_start=1 << 32, offset=4096)

    def test_sends_that_were_joined_are_taken_apart(self):
        data = header(OPCODES["DATA"]) + bytes(64)
        more = struct.pack("<QB15x", 0x1234, OPCODES["MORE"]) + bytes(96)
        packets, = decode(capture_of([data + more + more + data + more[:32]]))
        self.assertEqual([(packet["opcode"], len(packet["payload"])) for packet in packets],
                         [("DATA", 64), ("MORE", 96), ("MORE", 96), ("DATA", 64), ("MORE", 8)])

    def test_a_path_probe_and_its_reply(self):
        self.check(header(OPCODES["PATH_PROBE"], 1 << 22 | 1408, (1, 7, 9, 5, 0)), troubled=True,
                   path=1, survey=7, path_bytes=1408, epid=5, most_mtu=None)
        self.check(header(OPCODES["PATH_REPLY"], 1408, (1, 7, 0, 8912, 0)), troubled=None,
                   path=1, survey=7, path_bytes=1408, most_mtu=8912)


class Capture(unittest.TestCase):
    def packets(self, *opcodes):
        found = [packet for packets in self.datagrams for packet in packets
                 if packet["opcode"] in opcodes]
        self.assertTrue(found, opcodes)
        return found


def count_of(psn):
    """Its place in its flow, which starts 64 short of the wrap."""
    return (psn + 64) % 2**31


class Traffic(Capture):
    """Over UDP.  Packets are lost as they are received, so the capture has them all."""

    @staticmethod
    def capture_pingpong(*wrapper):
        last = b"This datagram is not anypsm's, and comes last.".ljust(64)
        with tempfile.NamedTemporaryFile() as file, subprocess.Popen(
                ["dumpcap", "-qi", "lo", "-B", "64", "-f", f"udp portrange {PORTS}", "-w", "-"],
                stdout=file, stderr=subprocess.PIPE, text=True) as dumpcap:
            try:
                if not any(line.startswith("File:") for line in dumpcap.stderr):
                    raise AssertionError("dumpcap could not capture")
                subprocess.run(
                    [*wrapper, *PINGPONG], check=True, timeout=120, stdout=subprocess.DEVNULL,
                    env={**os.environ, "PSM2_DEVICES": "self,hfi", "PSM2_HAL": "udp",
                         "PSM2_UDP_IFACE": "lo", "PSM2_UDP_PORT_RANGE": PORTS,
                         "PSM2_FAULT_RECVLOST": "30", "OMPI_COMM_WORLD_RANK": "5"})
                with socket.socket(type=socket.SOCK_DGRAM) as marker:
                    marker.bind(("127.0.0.1", FIRST_PORT))
                    marker.sendto(last, marker.getsockname())
                deadline = time.monotonic() + 60
                while last not in Path(file.name).read_bytes() and time.monotonic() < deadline:
                    time.sleep(0.1)
            finally:
                dumpcap.terminate()
            dumpcap.communicate()
            return Path(file.name).read_bytes()

    @classmethod
    def setUpClass(cls):
        subprocess.run(["ip", "link", "set", "lo", "mtu", "9000"], check=True)
        cls.datagrams = decode(cls.capture_pingpong())

    def test_only_the_foreign_datagram_is_left_alone(self):
        self.assertEqual([bool(packets) for packets in self.datagrams],
                         [True] * (len(self.datagrams) - 1) + [False])
        self.packets("ACK")

    def test_the_handshake(self):
        for opcode in "CONNECT", "CHALLENGE", "ACCEPT":
            for packet in self.packets(opcode):
                self.assertEqual(packet["from"] >> 14 & 0xffff, packet["port"])
                self.assertEqual(packet["caller_nonce"], packet["cookie"])
                self.assertEqual((packet["uid"], packet["psn_bits"]), (os.getuid(), 31))
                self.assertEqual(packet["rank"], 5)
                self.assertEqual((packet["address"], packet["address_port"]),
                                 ("::ffff:127.0.0.1", packet["port"]))
                self.assertEqual((packet["credits"], packet["flows"]), (2048, 2))
                self.assertGreater(packet["queue_kib"], 0)
        for packet in self.packets("CLOSE"):
            self.assertEqual(packet["epid"] >> 14 & 0xffff, packet["port"])

    def test_every_size_is_seen_under_its_tag(self):
        lengths = {packet["length"] for packet in self.packets("TINY", "EAGER", "OFFER")
                   if (packet["tag"], packet["tag2"]) == (TAG_DATA, 0) and packet["kind"] == 0}
        self.assertLessEqual({0, 1, 4, 16, 4096, 65536, LARGEST}, lengths)
        for packet in self.packets("TINY"):
            self.assertEqual(len(packet.get("data", b"")), packet["length"])

    def test_psns_have_no_gaps_since_bursts_are_taken_apart(self):
        flows = {}
        for packet in self.packets(*SEQUENCED):
            flow = flows.setdefault((packet["port"], packet["flow"]), set())
            flow.add(count_of(packet["psn"]))
        for psns in flows.values():
            self.assertEqual(psns, set(range(len(psns))))
        self.assertGreater(max(map(len, self.datagrams)), 1)

    def test_data_fills_what_was_offered_and_granted(self):
        offers = {(offer["send_id"], offer["length"]) for offer in self.packets("OFFER")}
        for grant in self.packets("GRANT"):
            self.assertIn((grant["send_id"], grant["wanted"]), offers)
        grants = {(grant["port"], grant["flow"], grant["psn"]): grant["length"]
                  for grant in self.packets("GRANT")}
        data = {(data["port"], data["flow"], data["psn"]): len(data["payload"])
                for data in self.packets("DATA", "MORE")
                if data["opcode"] == "DATA" or data["flow"] == 1}
        self.assertEqual(sum(data.values()), sum(grants.values()))
        self.assertEqual(max(data["grant_start"] + data["grant_length"]
                             for data in self.packets("DATA")), LARGEST)

    def test_a_nak_names_what_was_lost_and_what_is_buffered(self):
        sendings = Counter((packet["conn"], packet["flow"], count_of(packet["psn"]))
                           for packet in self.packets(*SEQUENCED))
        bitmaps = 0
        for nak in self.packets("NAK"):
            missing, seen = count_of(nak["ack"]), count_of(nak["seen"])
            buffered = int.from_bytes(nak.get("buffered", b""), "little")
            self.assertLessEqual(max(buffered.bit_length(), 1), seen - missing)
            self.assertEqual(buffered & 1, 0)
            for bit in range(seen - missing):
                self.assertGreaterEqual(sendings[nak["sender"], nak["flow"], missing + bit],
                                        1 if buffered >> bit & 1 else 2)
            bitmaps += buffered != 0
        self.assertGreater(bitmaps, 0)

    def test_an_answer_repeats_its_probe(self):
        probes = {(probe["conn"], probe["epoch"], probe["time"]) for probe in self.packets("PROBE")}
        answers = {(report["sender"], report["epoch"], report["time"])
                   for report in self.packets("ACK", "NAK") if report["answer"]}
        self.assertTrue(answers)
        self.assertLessEqual(answers, probes)

    def test_a_report_times_a_packet_that_asked_for_it(self):
        asked = {(packet["conn"], packet["flow"], packet["psn"])
                 for packet in self.packets(*SEQUENCED) if packet["wants_ack"]}
        timed = {(report["sender"], report["flow"], report["timed_psn"])
                 for report in self.packets("ACK", "NAK") if "timed_psn" in report}
        self.assertTrue(timed)
        self.assertLessEqual(timed, asked)

    def test_each_end_counts_one_sender(self):
        self.assertEqual(max(report["senders"] for report in self.packets("ACK", "NAK")), 1)
        self.assertEqual({(grant["data_flow"], grant["grant_senders"])
                          for grant in self.packets("GRANT") if grant["length"] > 9000}, {(1, 1)})


class Sealed(Capture):
    """The same traffic with a key."""

    @classmethod
    def setUpClass(cls):
        subprocess.run(["ip", "link", "set", "lo", "mtu", "9000"], check=True)
        cls.datagrams = decode(Traffic.capture_pingpong(SOURCE / "tests/support/with-key"))

    def test_only_the_handshake_and_resets_are_in_the_clear(self):
        self.assertLessEqual({packet["opcode"] for packets in self.datagrams for packet in packets},
                             {"CONNECT", "CHALLENGE", "ACCEPT", "SEALED", "RESET"})
        for hello in self.packets("CONNECT", "CHALLENGE", "ACCEPT"):
            self.assertEqual((hello["features"], hello["proof"]), (4, 0))
            self.assertTrue(any(hello["sealed_proof"]) and hello["caller_nonce_high"])

    def test_each_direction_counts_its_packets_once_and_changes_its_key(self):
        counts = defaultdict(list)
        for packet in self.packets("SEALED"):
            counts[packet["conn"]].append(packet["key_epoch"] << 22 | packet["number"])
            self.assertEqual((len(packet["seal_tag"]), len(packet["ciphertext"]) % 8), (16, 0))
        self.assertEqual(len(counts), 2)
        for seen in counts.values():
            self.assertEqual(len(seen), len(set(seen)))
            self.assertEqual({count >> 22 for count in seen}, {1, 2})
        self.assertGreater(max(map(len, self.datagrams)), 1)

    def test_a_probe_shows_where_a_reset_should_go(self):
        probes = [packet for packet in self.packets("SEALED") if "epid" in packet]
        self.assertTrue(probes)
        for probe in probes:
            self.assertEqual((probe["epid"] >> 14 & 0xffff, probe["reset_conn"]),
                             (probe["port"], probe["sender"]))


class Regions(Capture):
    """On the modelled adapter, with loss."""

    @classmethod
    def setUpClass(cls):
        with tempfile.NamedTemporaryFile() as file:
            subprocess.run(
                [os.environ["TEST_MODEL"], "--loss", "30", "--pcap", file.name, "--", *PINGPONG],
                check=True, timeout=120, stdout=subprocess.DEVNULL,
                env={**os.environ, "PSM2_DEVICES": "self,hfi", "PSM2_HAL": "gen1"})
            cls.datagrams = decode(Path(file.name).read_bytes())

    def by_region(self, *opcodes):
        """Regions are known by the receiver's LID, and its id for them."""
        groups = defaultdict(list)
        for packet in self.packets(*opcodes):
            receiver = "dlid" if packet["opcode"] in ("EXPECTED", "POLL") else "slid"
            groups[packet[receiver], packet["region"]].append(packet)
        return groups

    def test_every_packet_is_decoded(self):
        self.assertEqual({len(packets) for packets in self.datagrams}, {1})

    def test_expected_packets_fill_each_region_that_is_placed(self):
        regions, expected = self.by_region("REGION"), self.by_region("EXPECTED")
        self.assertEqual(regions.keys(), self.by_region("FINISH").keys())
        for key, (finish, *_) in self.by_region("FINISH").items():
            region = regions[key][0]
            self.assertEqual(len(region["tids"]), region["tid_count"])
            self.assertEqual(sum(tid & 0x7ff for tid in region["tids"]) * 4096, region["length"])
            sizes = {packet["offset"]: len(packet["payload"]) for packet in expected[key]}
            self.assertLessEqual(max(sizes.values(), default=0), region["fragment"])
            if finish["outcome"] == 0:
                self.assertEqual(sum(sizes.values()), region["length"])
        self.assertIn(0, {finish["outcome"] for finish in self.packets("FINISH")})

    def test_each_round_starts_where_it_was_asked_to(self):
        """A repeated RESUME shows the progress since, so only those before the round count."""
        regions, rounds = self.by_region("REGION"), 0
        for key, packets in self.by_region("RESUME", "EXPECTED").items():
            asked, sent = defaultdict(set, {0: {(regions[key][0]["generation"], 0)}}), {}
            for packet in packets:
                if packet["opcode"] == "EXPECTED":
                    sent.setdefault(packet["round"], []).append(
                        (packet["psn_generation"], packet["sequence"]))
                elif packet["round"] not in sent:
                    asked[packet["round"]].add(
                        (packet["generation"], packet["missing"] - packet["first"]))
            for number, psns in sent.items():
                self.assertIn(min(psns), asked[number])
                rounds += number > 0
        self.assertGreater(rounds, 0)


if __name__ == "__main__":
    for program in ["tshark"] + ["dumpcap"] * bool({"Traffic", "Sealed"} & set(sys.argv)):
        if not shutil.which(program):
            print(f"Skipped: {program} is not installed, or this user may not run it")
            sys.exit(77)
    unittest.main()
