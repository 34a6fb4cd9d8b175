"""psm2-run as its users meet it."""

import glob
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from common import TWO_HOSTS, need_two_hosts

PSM2_RUN, LIBRARY_DIR, WHICH_LIBRARY, RIVAL, ADAPTER, ASK, LIBMPI = (
    Path(os.environ[f"TEST_{name}"]) for name in
    ("PSM2_RUN", "LIBRARY_DIR", "WHICH_LIBRARY", "RIVAL", "ADAPTER", "ASK", "LIBMPI"))
LIBRARY = (LIBRARY_DIR / "libpsm2.so.2").resolve()
UNIT = "/sys/class/infiniband/hfi1_0"
# mpirun prints this if the shell that it forks is quicker than it is.
LAUNCH_RACE = r".* plm:[rs]sh: Warning: setpgid.*\n"
AGENTS = "OMPI_MCA_orte_fork_agent", "PRTE_MCA_odls_base_exec_agent"  # Open MPI 4's, and 5's


def skip(reason):
    print(f"skipped: {reason}")
    sys.exit(77)


class Case(unittest.TestCase):
    def setUp(self):
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        self.home = Path(directory.name).resolve()

    def call(self, *command, **variables):
        environment = {"PATH": os.defpath, "HOME": self.home, **variables}
        return subprocess.run(command, env=environment, cwd=self.home, timeout=60, text=True,
                              stdin=subprocess.DEVNULL, capture_output=True)

    def output(self, *command, **variables):
        result = self.call(*command, **variables)
        self.assertEqual((result.returncode, re.sub(LAUNCH_RACE, "", result.stderr)), (0, ""),
                         result.stdout)
        return result.stdout.strip()

    def loaded(self, *launcher, **variables):
        return Path(self.output(*launcher, WHICH_LIBRARY, **variables)).resolve()

    def install(self, name):
        """Copies psm2-run and its libraries to a new prefix; returns it and the library."""
        root = os.path.commonpath([PSM2_RUN, LIBRARY_DIR])
        program, libraries = (self.home / name / path.relative_to(root)
                              for path in (PSM2_RUN, LIBRARY_DIR))
        shutil.copytree(LIBRARY_DIR, libraries, symlinks=True)
        program.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(PSM2_RUN, program)
        return program, (libraries / "libpsm2.so.2").resolve()

    def assert_refuses(self, status, complaint, *command):
        result = self.call(*command)
        self.assertEqual(result.returncode, status)
        self.assertIn(complaint, result.stderr)


class CommandLine(Case):
    def test_help_and_version(self):
        self.assertIn("Usage: psm2-run", self.output(PSM2_RUN, "--help"))
        self.assertRegex(self.output(PSM2_RUN, "--version"),
                         r"^psm2-run \(anypsm\) \d+\.\d+\.\d+\+(g[0-9a-f]{7}(\.dirty)?|unknown)$")

    def test_mistakes_are_named(self):
        self.assert_refuses(125, "no command", PSM2_RUN)
        self.assert_refuses(125, "--bogus", PSM2_RUN, "--bogus", "true")
        self.assert_refuses(126, "Permission denied", PSM2_RUN, self.home)
        self.assert_refuses(127, "no-such-program", PSM2_RUN, "no-such-program")

    def test_arguments_arrive_unchanged(self):
        for launcher in [PSM2_RUN], [PSM2_RUN, "--"]:
            self.assertEqual(self.output(*launcher, "printf", "[%s]", "--help", "", "a b", "*"),
                             "[--help][][a b][*]")

    def test_status_and_signal_are_passed_on(self):
        self.assertEqual(self.call(PSM2_RUN, "sh", "-c", "exit 42").returncode, 42)
        self.assertEqual(self.call(PSM2_RUN, "sh", "-c", "kill $$").returncode, -signal.SIGTERM)

    def test_only_a_rank_is_sought_in_the_working_directory(self):
        shutil.copy(WHICH_LIBRARY, self.home / "program")
        self.assert_refuses(127, "program", PSM2_RUN, "program")
        self.assertIn("libpsm2", self.output(PSM2_RUN, "program", OMPI_COMM_WORLD_RANK="0"))


class Loading(Case):
    def test_beats_rpath_library_path_and_preload(self):
        for variables in {}, {"LD_LIBRARY_PATH": RIVAL.parent}, {"LD_PRELOAD": RIVAL}:
            with self.subTest(variables):
                self.assertEqual(self.loaded(**variables), RIVAL.resolve())
                self.assertEqual(self.loaded(PSM2_RUN, **variables), LIBRARY)

    def test_existing_preload_stays_in_front(self):
        preloads = self.output(PSM2_RUN, "printenv", "LD_PRELOAD", LD_PRELOAD="libm.so.6 libc.so.6")
        self.assertRegex(preloads, r"^libm\.so\.6:libc\.so\.6:.*libpsm2")

    def test_works_from_any_prefix_and_through_a_link(self):
        for name in "plain", "with space", "odd[*]'":
            with self.subTest(name):
                program, library = self.install(name)
                link = self.home / f"link to {name}"
                link.symlink_to(program)
                self.assertEqual(self.loaded(link, LD_LIBRARY_PATH=RIVAL.parent), library)
                self.assertCountEqual(self.output(link, link, link, "env").splitlines(),
                                      self.output(link, "env").splitlines())

    def test_the_innermost_installation_wins(self):
        program, library = self.install("other")
        self.assertEqual(self.loaded(PSM2_RUN, program), library)
        self.assertEqual(self.loaded(PSM2_RUN, program, PSM2_RUN), LIBRARY)
        self.assertEqual(self.output(PSM2_RUN, program, "printenv", *AGENTS).splitlines(),
                         [f"/usr/bin/env {program}"] * len(AGENTS))

    def test_unusable_installations_are_named(self):
        program, library = self.install("broken")
        library.unlink()
        self.assert_refuses(125, "libpsm2.so.2", program, "true")
        self.assert_refuses(125, "':'", self.install("a:b")[0], "true")


class Defaults(Case):
    def osc(self, **variables):
        return self.call(PSM2_RUN, "printenv", "OMPI_MCA_osc", **variables).stdout.strip()

    def test_the_environment_wins(self):
        self.assertEqual(self.osc(), "^ucx")
        self.assertEqual(self.osc(OMPI_MCA_osc="sm"), "sm")

    def test_the_users_file_wins(self):
        file = self.home / ".openmpi/mca-params.conf"
        file.parent.mkdir()
        file.write_text("# osc = sm\nosc_rdma_priority = 1\n")
        self.assertEqual(self.osc(), "^ucx")
        file.write_text("btl = self\n  osc=sm\n")
        self.assertEqual(self.osc(), "")
        moved = file.rename(self.home / "chosen.conf")
        self.assertEqual(self.osc(OMPI_MCA_mca_base_param_files=f"/dev/null,{moved}"), "")

    def test_a_tune_file_wins(self):
        file = self.home / "tune"
        for text, expected in ("-x osc --mca btl osc\n", "^ucx"), ("-x A=1 --mca osc sm\n", ""):
            file.write_text(text)
            self.assertEqual(self.osc(OMPI_MCA_mca_base_envar_file_prefix=file), expected)

    def test_the_users_agent_for_version_5_wins(self):
        self.assertEqual(self.output(PSM2_RUN, "printenv", AGENTS[1], **{AGENTS[1]: "env"}), "env")
        (self.home / ".prte").mkdir()
        (self.home / ".prte/mca-params.conf").write_text("odls_base_exec_agent = env\n")
        self.assertNotIn(AGENTS[1], self.output(PSM2_RUN, "env"))


class Shim(Case):
    @classmethod
    def setUpClass(cls):
        if glob.glob("/dev/hfi1_*"):
            skip("needs a host without an Omni-Path adapter")

    def test_the_clients_checks_pass(self):
        for call, question, answer in [
            ("glob", "/dev/hfi1_[0-9]", "/dev/hfi1_0"),
            ("glob", "/dev/hfi[0-9]_[0-9]", "/dev/hfi1_0"),
            ("glob", "/sys/class/infiniband/hfi1_*/ports/*/state", f"{UNIT}/ports/1/state"),
            ("fopen", f"{UNIT}/ports/1/state", "4: ACTIVE"),
            ("open", f"{UNIT}/ports/1/state", "4: ACTIVE"),
            ("open", f"{UNIT}/nctxts", "256"),
            ("open", f"{UNIT}/nfreectxts", "256"),
        ]:
            with self.subTest(question):
                self.assertEqual(self.call(ASK, call, question).returncode, 1)
                self.assertEqual(self.output(PSM2_RUN, ASK, call, question), answer)

    def test_answers_where_no_file_may_grow(self):
        limited = ["sh", "-c", 'ulimit -f 0 && exec "$@"', "sh", PSM2_RUN, ASK]
        for call in "open", "fopen":
            self.assertEqual(self.output(*limited, call, f"{UNIT}/nctxts"), "256")

    def test_nothing_else_is_made_up(self):
        for question in ("open", "/dev/hfi1_0"), ("glob", "/dev/hfi*"), ("fopen", f"{UNIT}/uevent"):
            self.assertEqual(self.call(PSM2_RUN, ASK, *question).returncode, 1, question)

    def test_an_adapter_answers_for_itself(self):
        behind = ["sh", "-c", f'LD_PRELOAD="$LD_PRELOAD:{ADAPTER}" "$@"', "sh"]
        for between, variables in ([], {"LD_PRELOAD": ADAPTER}), (behind, {}):
            ask = [PSM2_RUN, *between, ASK]
            self.assertEqual(self.output(*ask, "glob", "/dev/hfi1_[0-9]", **variables),
                             "/dev/hfi1_3")
            self.assertEqual(self.call(*ask, "open", f"{UNIT}/nctxts", **variables).returncode, 1)

    def test_other_files_are_untouched_and_none_is_left(self):
        self.output(PSM2_RUN, "sh", "-c", "umask 027; echo text >made", TMPDIR=self.home)
        self.assertEqual(os.listdir(self.home), ["made"])
        self.assertEqual((self.home / "made").stat().st_mode & 0o777, 0o640)
        self.assertEqual(self.output(PSM2_RUN, ASK, "fopen", "made"), "text")


class PmlCm(Case):
    """Which releases of Open MPI the shim repairs, warns of, and leaves alone."""

    def start(self, version, pml="cm", usual_layout=True, scope="RTLD_LOCAL", **variables):
        script = (f"import ctypes, sys; ctypes.CDLL(sys.argv[1], ctypes.{scope})"
                  f".add_peers(b'{pml}', {usual_layout})")
        result = self.call(PSM2_RUN, sys.executable, "-c", script, LIBMPI,
                           LIBMPI_VERSION=version, **variables)
        self.assertEqual(result.returncode, 0, result.stderr)
        return result.stdout.strip(), result.stderr

    def test_known_releases_are_repaired_in_silence(self):
        for release in "4.0.1", "4.1.4, package: Debian", "4.1.5rc2":
            for scope in "RTLD_LOCAL", "RTLD_GLOBAL":
                self.assertEqual(self.start(f"Open MPI v{release}", scope=scope), ("replaced", ""))

    def test_others_are_left_alone(self):
        for version in "Open MPI v4.1.6", "Open MPI v4.1.10", "Open MPI v5.0.0", "MPICH 4.1.2":
            self.assertEqual(self.start(version), ("untouched", ""), version)
        for version in "Open MPI v3.1.6", "Open MPI v4.1.4":
            self.assertEqual(self.start(version, pml="ob1"), ("untouched", ""), version)

    def test_what_cannot_be_repaired_draws_one_warning(self):
        for release, usual_layout in ("1.10.7", True), ("4.0.0", True), ("4.1.4", False):
            table, warning = self.start(f"Open MPI v{release}", usual_layout=usual_layout)
            self.assertEqual((table, warning.count("\n")), ("untouched", 1))
            for part in release, "MPI_Alltoallw", "4.1.6", "--mca pml ob1", "PSM2_WARN_MPI=0":
                self.assertIn(part, warning)

    def test_only_the_first_rank_warns_unless_silenced(self):
        for name, warns, is_quiet in [("OMPI_COMM_WORLD_RANK", "0", "1"), ("PMIX_RANK", "0", "10"),
                                      ("PSM2_WARN_MPI", "1", "0"), ("PSM2_WARN_MPI", "", " No ")]:
            self.assertIn("wrong data", self.start("Open MPI v3.1.6", **{name: warns})[1])
            self.assertEqual(self.start("Open MPI v3.1.6", **{name: is_quiet})[1], "")


class OtherHost(Case):
    MPIRUN = ["mpirun", "--allow-run-as-root", "--host", "host-b", "-n", "1"]

    @classmethod
    def setUpClass(cls):
        if not shutil.which("mpirun", path=os.defpath):
            skip("needs mpirun (Debian package openmpi-bin)")
        need_two_hosts()

    def test_ranks_get_the_library_beside_exported_variables(self):
        self.assertEqual(self.loaded(TWO_HOSTS, *self.MPIRUN), RIVAL.resolve())
        for program, library in (PSM2_RUN, LIBRARY), self.install("with space"):
            with self.subTest(program):
                lines = self.output(TWO_HOSTS, program, *self.MPIRUN, "-x", "WORD", "sh", "-c",
                                    'hostname; echo $WORD; "$0"', WHICH_LIBRARY,
                                    WORD="exported").splitlines()
                self.assertEqual(lines[:2], ["host-b", "exported"])
                self.assertEqual(Path(lines[2]).resolve(), library)

    def test_an_exported_preload_is_added_to(self):
        self.assertEqual(
            self.loaded(TWO_HOSTS, PSM2_RUN, *self.MPIRUN, "-x", "LD_PRELOAD=libm.so.6"), LIBRARY)

    def test_the_users_fork_agent_is_kept(self):
        lines = self.output(TWO_HOSTS, PSM2_RUN, *self.MPIRUN, "sh", "-c", 'echo $WORD; "$0"',
                            WHICH_LIBRARY, OMPI_MCA_orte_fork_agent="env WORD=agent").splitlines()
        self.assertEqual((lines[0], Path(lines[1]).resolve()), ("agent", LIBRARY))


class OtherHostOfVersion5(Case):
    @classmethod
    def setUpClass(cls):
        if "ANYPSM_MPIRUN5" not in os.environ:
            skip("needs ANYPSM_MPIRUN5, the path of Open MPI 5's mpirun")
        need_two_hosts()

    def test_ranks_get_the_library_in_both_forms(self):
        mpirun = [os.environ["ANYPSM_MPIRUN5"], *OtherHost.MPIRUN[1:], "--stdin", "none"]
        self.assertEqual(self.loaded(TWO_HOSTS, *mpirun), RIVAL.resolve())
        self.assertEqual(self.loaded(TWO_HOSTS, PSM2_RUN, *mpirun), LIBRARY)
        self.assertEqual(self.loaded(TWO_HOSTS, *mpirun, PSM2_RUN), LIBRARY)


if __name__ == "__main__":
    unittest.main()
