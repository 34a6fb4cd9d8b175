"""Has tshark decode packets with the dissector.  Run Traffic under tests/support/loopback-only."""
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
from pathlib import Path
from xml.etree import ElementTree

SOURCE = Path(__file__).resolve().parents[2]
OPCODES = {name: int(value, 16) for name, value in
           re.findall(r"X\((\w+), (0x\w+)\)", (SOURCE / "src/ptl_ips/wire.h").read_text())}
FIRST_PORT, PORTS = 40000, "40000-40007"
TAG_DATA, LARGEST = 2, 1 << 20  # of examples/pingpong.c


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
    return int(datagram.find(".//field[@name='udp.srcport']").get("show"))


def fields_of(packet):
    fields = {}
    for field in packet.iter("field"):
        name, shown = field.get("name").removeprefix("anypsm."), field.get("show", "")
        if name == "opcode":
            fields[name] = field.get("showname").split()[1]
        elif name in ("payload", "data", "held"):
            fields[name] = bytes.fromhex(field.get("value"))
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


def header(opcode):
    return struct.pack("<QB47x", 0x1234, opcode)


class Opcodes(unittest.TestCase):
    def test_those_of_the_wire_are_known_and_no_other(self):
        datagrams = decode(capture_of(header(value) + bytes(112) for value in range(256)))
        known = {packets[0]["opcode"]: value for value, packets in enumerate(datagrams) if packets}
        self.assertIn("TINY", OPCODES)
        self.assertEqual(known, OPCODES)

    def test_short_packets_do_not_upset_it(self):
        sizes = range(1, 56 + 112)
        datagrams = decode(capture_of(
            (header(OPCODES[name]) + b"\1\0" + bytes(110))[:size]
            for name in ("TINY", "CLOSE", "CONNECT") for size in sizes))
        self.assertEqual([bool(packets) for packets in datagrams],
                         3 * [size >= 56 and size % 8 == 0 for size in sizes])


class Traffic(unittest.TestCase):
    @staticmethod
    def capture_pingpong():
        last = b"This datagram is not anypsm's, and comes last.".ljust(64)
        with tempfile.NamedTemporaryFile() as file, subprocess.Popen(
                ["dumpcap", "-qi", "lo", "-B", "64", "-f", f"udp portrange {PORTS}", "-w", "-"],
                stdout=file, stderr=subprocess.PIPE, text=True) as dumpcap:
            try:
                if not any(line.startswith("File:") for line in dumpcap.stderr):
                    raise AssertionError("dumpcap could not capture")
                subprocess.run(
                    [os.environ["TEST_PINGPONG"], "--iterations", "1", "--max-size", str(LARGEST)],
                    check=True, timeout=120, stdout=subprocess.DEVNULL,
                    env={**os.environ, "PSM2_DEVICES": "self,hfi", "PSM2_HAL": "udp",
                         "PSM2_UDP_IFACE": "lo", "PSM2_UDP_PORT_RANGE": PORTS})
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

    def packets(self, *opcodes):
        found = [packet for packets in self.datagrams for packet in packets
                 if packet["opcode"] in opcodes]
        self.assertTrue(found, opcodes)
        return found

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
        for packet in self.packets("CLOSE"):
            self.assertEqual(packet["epid"] >> 14 & 0xffff, packet["port"])

    def test_every_size_is_seen_under_its_tag(self):
        lengths = {packet["length"] for packet in self.packets("TINY", "EAGER", "OFFER")
                   if (packet["tag"], packet["tag2"]) == (TAG_DATA, 0)}
        self.assertLessEqual({0, 1, 4, 16, 4096, 65536, LARGEST}, lengths)
        for packet in self.packets("TINY"):
            self.assertEqual(len(packet.get("data", b"")), packet["length"])

    def test_psns_have_no_gaps_since_bursts_are_taken_apart(self):
        flows = {}
        for packet in self.packets(*(name for name, value in OPCODES.items() if value < 0xc8)):
            flow = flows.setdefault((packet["port"], packet["flow"]), set())
            flow.add((packet["psn"] + 64) % 2**31)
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
                for data in self.packets("DATA")}
        self.assertEqual(sum(data.values()), sum(grants.values()))


if __name__ == "__main__":
    for program in ["tshark"] + ["dumpcap"] * ("Traffic" in sys.argv):
        if not shutil.which(program):
            print(f"Skipped: {program} is not installed, or this user may not run it")
            sys.exit(77)
    unittest.main()
