"""psm2-model as a command: options, exit status, cleaning up, installation."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from harness import DEADLINE, MODEL, SCENARIOS, ModelTest, Run, main

NOBODY = 65534


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


class Options(ModelTest):
    def test_bad_ones_are_explained(self):
        for arguments, message in [
            ("--lmcs 1 -- true", "unknown option '--lmcs'"),
            ("-x -- true", "unknown option '-x'"),
            ("--lmc 8 -- true", "--lmc takes a number from 0 to 7, not '8'"),
            ("--loss=1% -- true", "--loss takes a number"),
            ("--seed -1 -- true", "--seed takes a number"),
            ("--seed -- true", "--seed needs a value"),
            ("--chaos=1 -- true", "--chaos takes no value"),
            ("--tids 12 -- true", "a multiple of 8"),
            ("--tid-pages 3 -- true", "a power of two"),
            ("--numa-nodes 0,x -- true", "--numa-nodes takes"),
            ("--unit-down 1 -- true", "beyond the 1 of --units"),
            ("--eager-size 4096 -- true", "below the MTU"),
            ("--driver plan9 -- true", "unknown driver 'plan9'"),
            ("--pcap /dev/null/x -- true", "cannot write /dev/null/x"),
            ("--stats --", "no command"),
            ("--inject halt", "only inside a running model"),
            (f"-- {MODEL} --inject rain", "unknown event 'rain'"),
            (f"-- {MODEL} --inject halt@77", "no port has the LID 77"),
        ]:
            with self.subTest(arguments):
                result = subprocess.run([MODEL, *arguments.split()], capture_output=True,
                                        text=True, timeout=DEADLINE, check=False)
                self.assertEqual(result.returncode, 125)
                self.assertIn(message, result.stderr)

    def test_manual_names_every_option(self):
        manual = (Path(__file__).parents[2] / "docs/model.md").read_text()
        usage = subprocess.check_output([MODEL, "--help"], text=True)
        options = [line.split()[0] for line in usage.splitlines() if line.startswith("  ")]
        self.assertIn("--chaos", options)
        for option in options:
            self.assertIn(f"`{option}", manual)


class Status(ModelTest):
    def test_is_the_commands(self):
        self.assertEqual(Run("", ["sh", "-c", "exit 42"]).status, 42)
        self.assertEqual(Run("", ["sh", "-c", "kill -9 $$"]).status, 137)
        self.assertEqual(Run("", ["/no/such/program"]).status, 127)

    def test_strict_exit(self):
        self.assertEqual(Run("--strict-exit", [SCENARIOS, "pio_job_key"]).status, 123)
        self.assertEqual(Run("--strict-exit", [SCENARIOS, "rings_wrap"]).status, 0)

    def test_preload_is_kept(self):
        kept = self.shell("", 'LD_PRELOAD=libm.so.6 "$TEST_MODEL" printenv LD_PRELOAD',
                          env={"ASAN_OPTIONS": "detect_leaks=0"})
        self.assertRegex(kept[0], r"libpsm2-model\.so:libm\.so\.6$")


class Cleanup(ModelTest):
    def end_with(self, strike):
        """Returns the exit status, having checked that nothing is left."""
        with tempfile.TemporaryDirectory() as scratch, subprocess.Popen(
                [MODEL, "--", "sh", "-c", "setsid sleep 600 & echo $PPID $$ $!; wait"],
                env={**os.environ, "TMPDIR": scratch}, stdout=subprocess.PIPE,
                start_new_session=True) as model:
            pids = [int(word) for word in model.stdout.readline().split()]
            self.assertTrue(os.listdir(scratch) and all(map(is_alive, pids)))
            strike(front=model.pid, engine=pids[0], command=pids[1])
            status = model.wait(DEADLINE)
            # A model that was killed could not wait for its engine.
            deadline = time.monotonic() + (DEADLINE if status < 0 else 0)
            while any(map(is_alive, pids)) and time.monotonic() < deadline:
                time.sleep(0.01)
            self.assertEqual((os.listdir(scratch), list(filter(is_alive, pids))), ([], []))
            return status

    def test_command_is_killed(self):
        self.assertEqual(self.end_with(lambda command, **_: os.kill(command, signal.SIGKILL)), 137)

    def test_signal_is_passed_on(self):
        self.assertEqual(self.end_with(lambda front, **_: os.kill(front, signal.SIGTERM)), 143)

    def test_model_is_killed(self):
        self.assertEqual(self.end_with(lambda front, **_: os.kill(front, signal.SIGKILL)),
                         -signal.SIGKILL)

    def test_process_group_is_killed(self):
        self.assertEqual(self.end_with(lambda front, **_: os.killpg(front, signal.SIGKILL)),
                         -signal.SIGKILL)

    def test_engine_is_killed(self):
        self.assertEqual(self.end_with(lambda engine, **_: os.kill(engine, signal.SIGKILL)), 125)

    def test_stopped_neighbour_in_an_orphaned_group_is_left_alone(self):
        script = """sh -c 'kill -STOP $$; sleep 60' &
            until grep -q ') T ' /proc/$!/stat; do sleep 0.01; done
            "$0" -- true; cat /proc/$!/stat; kill -9 $!"""
        stat = subprocess.check_output(["sh", "-c", script, MODEL], text=True, timeout=DEADLINE,
                                       start_new_session=True)
        self.assertIn(") T ", stat)


class Installed(ModelTest):
    def test_runs_from_any_prefix_without_privilege(self):
        with tempfile.TemporaryDirectory() as prefix:
            os.chmod(prefix, 0o755)
            subprocess.run([os.environ["TEST_CMAKE"], f"-DCMAKE_INSTALL_PREFIX={prefix}", "-P",
                            os.environ["TEST_INSTALL_SCRIPT"]], capture_output=True, check=True)
            user = {"user": NOBODY, "group": NOBODY} if os.getuid() == 0 else {}
            run = self.passes("", shutil.copy(SCENARIOS, prefix), "sdma_splits_expected",
                              program=next(Path(prefix).rglob("psm2-model")), cwd=prefix,
                              env={"TMPDIR": "/tmp"}, **user)
            self.assertEqual(run.counters["tid_packets"], 5)

    def test_psm2_run_works_inside(self):
        if not os.environ["TEST_PSM2_RUN"]:
            self.skipTest("psm2-run cannot preload a sanitized library into a shell")
        self.assertEqual(self.shell("--contexts 3", '"$TEST_PSM2_RUN" sh -c "$INNER"', env={
            "INNER": '"$TEST_SCENARIOS" rings_wrap && cat /sys/class/infiniband/hfi1_0/nctxts'
        }), ["3"])


if __name__ == "__main__":
    main()
