"""PSM2_KEY_FILE and psm2-run --encrypt, as users meet them.  Run Capture under loopback-only."""

import hmac
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import unittest
from contextlib import suppress
from pathlib import Path

from common import SHM, TWO_HOSTS, UDP, call, need_two_hosts

INFO, HELLO, PSM2_RUN, SEALED = (os.environ[f"TEST_{name}"]
                                 for name in ("INFO", "HELLO", "PSM2_RUN", "SEALED"))
SECRET = "5ec2e7c0ffee1122334455667788990abcdef1357924680acebdf0a1b2c3d4e5"
LIBCRYPTO = os.environ.get("TEST_LIBCRYPTO", "libcrypto.so.3")


class Case(unittest.TestCase):
    def setUp(self):
        directory = tempfile.TemporaryDirectory(dir="/tmp")
        self.addCleanup(directory.cleanup)
        self.folder = Path(directory.name)
        self.key = self.write("key", SECRET + "\n")

    def write(self, name, text, mode=0o600):
        path = self.folder / name
        path.write_text(text)
        path.chmod(mode)
        return str(path)


class KeyFile(Case):
    def test_a_bad_one_fails_the_open_with_the_cure(self):
        for path, cure in [(f"{self.folder}/missing", "copy the job's key file"),
                           (self.write("short", SECRET[:-1]), "openssl rand -hex 32"),
                           (self.write("open", SECRET, 0o640), "chmod 600"),
                           (SECRET, "must name a file")]:
            for devices in SHM, UDP:
                result = call(HELLO, PSM2_KEY_FILE=path, **devices)
                self.assertNotEqual(result.returncode, 0)
                self.assertRegex(result.stderr, f"PSM2_KEY_FILE.*{cure}")
                self.assertNotIn(SECRET[:8], result.stdout + result.stderr)

    def test_its_path_may_be_long(self):
        result = call(HELLO, PSM2_KEY_FILE=self.write(200 * "k", SECRET), PSM2_IDENTIFY="1", **UDP)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertIn(", encrypted", result.stdout)

    def test_info_says_whether_it_is_used_and_never_shows_the_secret(self):
        for path, use in (self.key, ["used"]), ("", []), (SECRET, ["fails"]):
            result = call(INFO, "--json", PSM2_KEY_FILE=path, **UDP)
            self.assertNotIn(SECRET[:8], result.stdout + result.stderr)
            self.assertEqual([item["use"] for item in json.loads(result.stdout)["transports"]
                              if item["name"] == "encryption"], use)

    def test_a_peer_with_another_or_none_draws_a_line(self):
        other, same = self.write("other", SECRET[::-1]), self.write("same", SECRET.upper())
        self.assertEqual(call(SEALED, "pair", self.key, same, **UDP).returncode, 0)
        for files in (self.key, other), (self.key, ""), ("", self.key):
            result = call(SEALED, "pair", *files, **UDP)
            self.assertNotEqual(result.returncode, 0)
            self.assertRegex(result.stderr, r"cannot connect to .*PSM2_KEY_FILE")


class Process(Case):
    def look_into(self, key_file):
        """Its mappings by name, and the bytes of those that a core dump would have."""
        with subprocess.Popen([SEALED, "wait"], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                              env={**os.environ, **UDP, "PSM2_KEY_FILE": key_file}) as process:
            self.assertEqual(process.stdout.readline(), b"ready\n")
            maps = Path(f"/proc/{process.pid}/smaps").read_text()
            dumped = []
            writable = re.findall(r"(?ms)^(\w+)-(\w+) rw.*?^VmFlags:(.*?)$", maps)
            with open(f"/proc/{process.pid}/mem", "rb", 0) as memory:
                for start, end, flags in writable:
                    size = int(end, 16) - int(start, 16)
                    if "dd" not in flags.split() and size < 1 << 27:  # not a sanitizer's shadow
                        with suppress(OSError):  # unmapped meanwhile
                            dumped.append(os.pread(memory.fileno(), size, int(start, 16)))
        self.assertEqual(process.returncode, 0)
        return maps, b"".join(dumped)

    def test_a_core_dump_would_have_no_secret(self):
        maps, dump = self.look_into(self.key)
        self.assertIn("libcrypto", maps)
        self.assertTrue(b"A known message!" in dump)
        extracted = hmac.digest(16 * b"K", bytes.fromhex(SECRET), "sha256")
        secrets, root = [SECRET.encode(), bytes.fromhex(SECRET), extracted], b""
        for number in 1, 2, 3:
            root = hmac.digest(extracted, root + b"anypsm 3 roots \0" + bytes([number]), "sha256")
            secrets.append(root)
        for number, secret in enumerate(secrets):
            self.assertFalse(secret[:16] in dump or secret[-16:] in dump, number)

    def test_without_a_key_libcrypto_is_not_loaded(self):
        self.assertNotIn("libcrypto", self.look_into("")[0])

    def test_exit_delivers_though_the_program_has_started_libcrypto(self):
        result = call(SEALED, "leave", LIBCRYPTO, PSM2_KEY_FILE=self.key, PSM2_MTU="1024",
                      PSM2_FLOW_CREDITS="2", PSM2_FAULT_PIOSEND="10", **UDP)
        self.assertEqual((result.returncode, result.stdout), (0, "all arrived\n"), result.stderr)


class Capture(Case):
    END = b"This comes last."

    def capture(self, key_file):
        """All that crosses loopback."""
        frames = []

        def listen():
            while not frames or not frames[-1].endswith(self.END):
                frames.append(tap.recv(1 << 17))

        with socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(0x800)) as tap, \
                socket.socket(type=socket.SOCK_DGRAM) as marker:
            tap.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 24)
            tap.settimeout(100)
            marker.bind(("127.0.0.1", 0))
            listener = threading.Thread(target=listen)
            listener.start()
            result = call(SEALED, "talk", PSM2_KEY_FILE=key_file, **UDP)
            while listener.is_alive():
                marker.sendto(self.END, marker.getsockname())
                listener.join(0.1)
        self.assertEqual(result.returncode, 0, result.stderr)
        return b"".join(frames)

    def test_neither_a_message_nor_its_tag_appears(self):
        text = 2 * b"A known message!"
        pieces = [text[start:start + 7] for start in range(16)] + [b"nown tag"]
        clear, sealed = self.capture(""), self.capture(self.key)
        self.assertGreater(len(sealed), 16384)
        self.assertEqual([piece for piece in pieces if piece in clear], pieces)
        self.assertEqual([piece for piece in pieces if piece in sealed], [])


class Launch(Case):
    SHOW = PSM2_RUN, "--encrypt", "printenv", "PSM2_KEY_FILE"

    def setUp(self):
        super().setUp()
        self.made = self.folder / ".anypsm/key"

    def test_launches_that_race_share_one_private_file(self):
        command = [PSM2_RUN, "--encrypt", "sh", "-c", 'cat "$PSM2_KEY_FILE"']
        launches = [subprocess.Popen(command, env={**os.environ, "HOME": str(self.folder)},
                                     stdout=subprocess.PIPE, text=True) for _ in range(8)]
        self.assertEqual({launch.communicate(timeout=100)[0] for launch in launches},
                         {self.made.read_text()})
        self.assertRegex(self.made.read_text(), r"\A[0-9a-f]{64}\n\Z")
        self.assertEqual(list(self.made.parent.iterdir()), [self.made])
        self.assertEqual(self.made.stat().st_mode & 0o777, 0o600)
        environment = call(PSM2_RUN, "--encrypt", "env", HOME=str(self.folder)).stdout
        self.assertNotIn(self.made.read_text()[:16], environment)

    def test_a_file_that_the_user_has_named_is_kept(self):
        site_file = self.write("site", f"PSM2_KEY_FILE={self.key}\n")
        for variables in {"PSM2_KEY_FILE": self.key}, {"PSM2_CONFIG": site_file}:
            self.assertEqual(call(*self.SHOW, HOME=str(self.folder), **variables).stdout,
                             self.key + "\n")
        self.assertFalse(self.made.exists())

    def test_a_rank_uses_the_file_but_never_makes_it(self):
        for name in "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_STEP_NUM_TASKS":
            result = call(*self.SHOW, HOME=str(self.folder), **{name: "2"})
            self.assertEqual(result.returncode, 125)
            self.assertIn("psm2-run --encrypt true", result.stderr)
        self.assertFalse(self.made.exists())
        for variables in {"SLURM_PROCID": "0"}, {"PMI_RANK": "2"}:
            self.assertEqual(call(*self.SHOW, HOME=str(self.folder), **variables).stdout,
                             f"{self.made}\n")

    def test_it_never_runs_the_command_without_a_key(self):
        result = call(*self.SHOW, HOME=self.key)
        self.assertEqual((result.returncode, result.stdout), (125, ""))


class TwoHosts(Case):
    @classmethod
    def setUpClass(cls):
        if not shutil.which("NPopenmpi") or not shutil.which("mpirun"):
            print("Skipped: Open MPI and NetPIPE are not installed")
            sys.exit(77)
        need_two_hosts()

    def job(self, home, *options):
        return call(TWO_HOSTS, "env", f"HOME={home}", PSM2_RUN, "--encrypt", "mpirun",
                    "--allow-run-as-root", *options, "--host", "host-a,host-b", "-n", "2",
                    "NPopenmpi", "-i", "-u", "200000", "-n", "1", "-o", "/dev/null",
                    PSM2_IDENTIFY="1")

    def test_every_rank_encrypts(self):
        result = self.job(self.folder)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertCountEqual(re.findall(r"on (host-.), .*, encrypted", result.stdout),
                              ["host-a", "host-b"])

    def test_a_host_that_cannot_see_the_file_fails_with_the_cure(self):
        result = self.job("/dev/shm")  # each host has its own
        self.assertNotEqual(result.returncode, 0)
        self.assertIn("/dev/shm/.anypsm/key cannot be read on this host", result.stderr)

    def test_open_mpi_does_not_fall_back_to_its_own_transports(self):
        for btls in (), ("--mca", "btl", "ofi,tcp,self"):
            result = self.job(self.folder, "--mca", "pml", "ob1", *btls)
            self.assertNotEqual(result.returncode, 0)
            self.assertRegex(result.stderr, "did not use anypsm: .* It ends here")
            self.assertNotIn("Integrity check", result.stdout + result.stderr)


if __name__ == "__main__":
    unittest.main()
