"""The settings as users and administrators meet them."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from common import SHM, TWO_HOSTS, need_two_hosts

INFO, HELLO, PSM2_RUN = (os.environ[f"TEST_{name}"] for name in ("INFO", "HELLO", "PSM2_RUN"))
KEY = "c0ffee11-2233-4455-6677-8899aabbccdd"
CLEAN = "PSM2_HAL=udp\nPSM2_UDP_IFACE=lo\nPSM2_MTU=1024\n"


def skip(reason):
    print(f"Skipped: {reason}")
    sys.exit(77)


class Case(unittest.TestCase):
    wrapper = ()

    def setUp(self):
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        self.home = Path(directory.name)
        self.file = self.home / "site.conf"
        self.write("")

    def write(self, text):
        self.file.write_bytes(text if isinstance(text, bytes) else text.encode())

    def environment(self, **variables):
        inherited = {name: value for name, value in os.environ.items()
                     if not name.startswith(("PSM2_", "HFI_"))}
        return {**inherited, "PSM2_CONFIG": str(self.file), **variables}

    def call(self, *command, **variables):
        return subprocess.run([*self.wrapper, *command], env=self.environment(**variables),
                              timeout=100, text=True, capture_output=True)

    def report(self, **variables):
        result = self.call(INFO, "--json", **variables)
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        return json.loads(result.stdout)

    def given(self, report):
        return {item["name"]: (item["value"], item["origin"]) for item in report["settings"]
                if item["origin"] != "default"}

    def problems(self, report, subject):
        return [item["problem"] for item in report["warnings"] if item["subject"] == subject]

    def refusal(self, **variables):
        """The one line with which an open fails."""
        problem, = self.problems(self.report(**variables), "endpoint")
        return problem


class SiteFile(Case):
    def test_reads_as_people_save_it(self):
        forms = {
            "clean": CLEAN,
            "comments": "# PSM2_TID=0 für alle\n; note\n" + CLEAN.replace("\n", " # it's so\n"),
            "close comments": CLEAN.replace("\n", "#a=b\n"),
            "blank lines": "\n \t\n" + CLEAN.replace("\n", "\n\n"),
            "spaces": CLEAN.replace("=", " = ").replace("\n", "  \n "),
            "tabs": CLEAN.replace("=", "\t=\t").replace("\n", "\t\n\t"),
            "lower case": CLEAN.lower(),
            "double quotes": CLEAN.replace("=", '="').replace("\n", '" # "x"\n'),
            "single quotes": CLEAN.replace("=", "='").replace("\n", "'\n"),
            "export": CLEAN.replace("PSM2", "export\t PSM2"),
            "CRLF": CLEAN.replace("\n", "\r\n"),
            "CR": CLEAN.replace("\n", "\r"),
            "byte-order mark": "\ufeff" + CLEAN,
            "no last break": CLEAN.strip(),
            "repeats": "PSM2_HAL=gen1\nPSM2_TID=0\n" + CLEAN + "PSM2_TID=\n",
            "Intel's": CLEAN + "PSM2_MULTI_EP=1\nHFI_NO_BACKTRACE=1\n",
            "the largest": CLEAN.ljust(64 * 1024, "#"),
        }
        expected = {name: (value, "file") for name, value in
                    (line.split("=") for line in CLEAN.split())}
        for form, text in forms.items():
            with self.subTest(form):
                self.write(text)
                report = self.report()
                self.assertEqual(self.given(report), expected)
                self.assertIn("PSM2_HAL says so: udp on lo", str(report["transports"]))
                self.assertEqual(self.problems(report, "settings"), [])
                self.assertEqual(self.problems(report, "endpoint"), [])

    def test_the_environment_wins_and_origins_are_shown(self):
        self.write("\r\nPSM2_IDENTIFY=1\r\nPSM2_DEVICES=self,shm\r\n")
        self.assertIn(": self, shm\n", self.call(HELLO).stdout)
        self.assertIn(": self, shm\n", self.call(HELLO, PSM2_IDENTIFY="").stdout)
        self.assertNotIn("anypsm", self.call(HELLO, PSM2_IDENTIFY="0").stdout)
        report = self.report(PSM2_DEVICES="self")
        self.assertEqual(self.given(report), {"PSM2_IDENTIFY": ("1", "file"),
                                              "PSM2_DEVICES": ("self", "environment")})
        self.assertEqual([item["place"] for item in report["settings"] if "place" in item],
                         [f"{self.file}:2"])
        self.assertEqual(report["site_file"], [
            {"name": str(self.file), "use": "used", "reason": "PSM2_CONFIG names it"}])
        self.assertRegex(self.call(INFO).stdout, rf"PSM2_IDENTIFY +1 +file +{self.file}:2 ")

    def test_a_bad_line_is_named_and_ignored(self):
        lines = {"PSM2_IDENTFY=1": "did you mean PSM2_IDENTIFY?", "COLOUR=red": "COLOUR is not a",
                 "PSM2_MTU 300": "PSM2_MTU lacks its '='", "[network]": "must be NAME=value",
                 "=1": "must be NAME=value", "PSM2_MTU=ten": "PSM2_MTU=ten is not valid",
                 'PSM2_MTU="300': "is not valid", 'PSM2_MTU="300"0': "is not valid",
                 "PSM2_CONFIG=/x": "only in the environment", "PSM2_HAL=tcp": "PSM2_HAL=tcp is"}
        self.write("# First\r\n" + "\r\n".join(lines) + "\r\n" + CLEAN)
        report = self.report()
        self.assertEqual(self.problems(report, "endpoint"), [])
        problems = self.problems(report, "settings")
        self.assertEqual(len(problems), len(lines))
        for number, (problem, cause) in enumerate(zip(problems, lines.values()), 2):
            self.assertIn(f"{self.file}, line {number}: ", problem)
            self.assertIn(cause, problem)

    def test_many_bad_lines_draw_few_warnings(self):
        self.write("x\n" * 30000)
        problems = self.problems(self.report(**SHM), "settings")
        self.assertEqual(problems[10:], [f"{self.file} has 30000 bad lines in all."])

    def test_a_bad_line_for_a_strict_setting_fails_the_open(self):
        for line in "PSM2_HAL=tcp", "PSM2_UDP_IFACE lo", "PSM2_UDP_IFACE=eth9":
            self.write(f"PSM2_NO_VERBOSE_ERRORS=1\nPSM2_HAL=udp\n{line}\n")
            self.assertIn(f"{self.file}, line 3: {line[:8]}", self.refusal())
            report = self.report(PSM2_HAL="udp", PSM2_UDP_IFACE="lo")
            self.assertEqual(self.problems(report, "endpoint"), [])
        self.assertRegex(self.refusal(PSM2_UDP_IFACE="eth8"), "^PSM2_UDP_IFACE=eth8")

    def test_what_is_not_a_small_text_fails_the_open(self):
        for data, cause in ((CLEAN.encode("utf-16"), "is in UTF-16"),
                            (CLEAN.encode("utf-16-be"), "UTF-16"), (b"\x7fELF\2\1\1", "binary"),
                            (b"#" * (64 * 1024 + 1), "64 KiB")):
            self.write(data)
            self.assertRegex(self.refusal(), f"{self.file}: .*{cause}.*PSM2_CONFIG")
        os.truncate(self.file, 1 << 36)
        os.mkfifo(self.home / "fifo")
        for path, cause in ((self.file, "64 KiB"), (self.home, "directory"),
                            (self.home / "fifo", "FIFO"), ("/dev/zero", "device"),
                            (self.home / "absent", "No such file")):
            report = self.report(PSM2_CONFIG=str(path))
            self.assertRegex(self.problems(report, "endpoint")[0], f"{path}: .*{cause}")
            self.assertEqual(report["site_file"][0]["use"], "fails")
            self.assertIn(cause, report["site_file"][0]["reason"])

    def test_an_unreadable_file_fails_the_open(self):
        self.file.chmod(0)
        if os.geteuid() == 0:
            self.wrapper = "setpriv", "--bounding-set=-dac_override,-dac_read_search"
        self.assertIn(f"{self.file}: Permission denied", self.refusal())


class DefaultSiteFile(Case):
    """In a mount namespace, with the scratch directory for /etc."""

    def setUp(self):
        super().setUp()
        self.file = self.home / "anypsm.conf"
        self.wrapper = ("unshare", "--mount", *(["--map-root-user"] if os.geteuid() else []),
                        "sh", "-c", 'mount --bind "$0" /etc && exec "$@"', self.home)

    @classmethod
    def setUpClass(cls):
        if subprocess.call(["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else []),
                            "mount", "--bind", "/tmp", "/etc"], timeout=60):
            skip("no right to make a mount namespace")

    def test_it_need_not_exist(self):
        report = self.report(**SHM, PSM2_CONFIG="")
        self.assertEqual(self.problems(report, "endpoint"), [])
        self.assertEqual(report["site_file"], [
            {"name": "/etc/anypsm.conf", "use": "not used", "reason": "it does not exist"}])

    def test_it_is_read_unless_another_is_named(self):
        self.write("PSM2_IDENTIFY=1\n")
        self.assertIn("anypsm ", self.call(HELLO, **SHM, PSM2_CONFIG="").stdout)
        for other in "/dev/null", "/etc/site.conf":
            result = self.call(HELLO, **SHM, PSM2_CONFIG=other)
            self.assertEqual(result.returncode, 0, result.stderr)
            self.assertNotIn("anypsm ", result.stdout)

    def test_a_dangling_link_fails_the_open(self):
        self.file.symlink_to("absent")
        self.assertIn("/etc/anypsm.conf: No such file", self.refusal(PSM2_CONFIG=""))


class Hints(Case):
    def test_another_library_may_have_the_same_setting(self):
        self.assertEqual(self.problems(self.report(**SHM, PSM_DEVICES="self"), "settings"), [])


class JobKey(Case):
    def test_it_is_never_printed(self):
        for text in (f"PSM2_JOB_KEY={KEY}", f"PSM2_JOB_KEY={KEY}0", f"PSM2_JOB_KEY {KEY}",
                     f"PSM2_JOBKEY={KEY}", KEY):
            self.write(text)
            for variables in {}, {"PSM2_JOB_KEY": KEY}, {"PSM2_JOB_KEY": KEY + "0"}:
                for command in [INFO], [INFO, "--json"], [HELLO]:
                    result = self.call(*command, **SHM, **variables)
                    self.assertNotIn(KEY[:8], (result.stdout + result.stderr).lower())
        self.assertEqual(self.given(self.report(PSM2_JOB_KEY=KEY)),
                         {"PSM2_JOB_KEY": ("(hidden)", "environment")})


class OpenMpi(Case):
    """Its error handler discards the library's text."""

    wrapper = (TWO_HOSTS,)

    @classmethod
    def setUpClass(cls):
        if not shutil.which("NPopenmpi") or not shutil.which("mpirun"):
            skip("Open MPI and NetPIPE are not installed")
        need_two_hosts()

    def job(self, *before, **variables):
        """Whether two ranks ran, and the library's lines."""
        result = self.call(*before, PSM2_RUN, "mpirun", "--allow-run-as-root", "--oversubscribe",
                           "-n", "2", "NPopenmpi", "-u", "8", "-n", "1", "-o", "/dev/null",
                           PSM2_DEVICES="self,shm,hfi", PSM2_HAL="udp", **variables)
        return not result.returncode, re.findall(r"anypsm\[(\d+)\]: (.*)", result.stderr)

    def assert_fails_saying(self, pattern, *before, **variables):
        ran, lines = self.job(*before, **variables)
        self.assertFalse(ran)
        pids = [pid for pid, text in lines if re.search(pattern, text)]
        self.assertTrue(pids, lines)
        self.assertEqual(len(pids), len(set(pids)), lines)

    def test_a_sound_job_draws_no_line(self):
        self.assertEqual(self.job(), (True, []))

    def test_a_missing_interface_is_named(self):
        self.assert_fails_saying(r"^PSM2_UDP_IFACE=eth9 .* has lo .*, eth0 \(192\.0\.2\.1\)$",
                                 PSM2_UDP_IFACE="eth9")
        self.assertEqual(self.job(PSM2_UDP_IFACE="eth9", PSM2_NO_VERBOSE_ERRORS="1"), (False, []))

    def test_too_few_ports_are_named(self):
        self.write("PSM2_UDP_PORT_RANGE=20000\n")
        self.assert_fails_saying("site.conf, line 1: PSM2_UDP_PORT_RANGE=20000-20000 .* widen")

    def test_privileged_ports_are_named(self):
        self.assert_fails_saying("^PSM2_UDP_PORT_RANGE=1-9 .* from 1024", "setpriv",
                                 "--bounding-set=-net_bind_service", PSM2_UDP_PORT_RANGE="1-9")


if __name__ == "__main__":
    unittest.main()
