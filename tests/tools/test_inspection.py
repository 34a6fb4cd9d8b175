"""psm2-info --pid."""

import contextlib
import json
import os
import re
import resource
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import unittest
from pathlib import Path

from common import SHM, UDP, call

INFO, SUBJECT = os.environ["TEST_INFO"], os.environ["TEST_SUBJECT"]
AWAITED, STRAY, LARGE, FLOOD = (f"{tag:08x}.00000000.00000000" for tag in range(0x70, 0x74))
DEADLINE_S = 100


def skip(reason):
    print("Skipped: needs", reason)
    sys.exit(77)


def until(attempt):
    deadline = time.monotonic() + DEADLINE_S
    while not (result := attempt()):
        if time.monotonic() > deadline:
            raise AssertionError("gave up waiting")
        time.sleep(0.02)
    return result


def listeners(pid):
    names = re.findall(rf" 00010000 .* @(anypsm/inquiry/{pid}/\w+)$",
                       Path("/proc/net/unix").read_text(errors="replace"), re.M)
    return ["\0" + name for name in names]


def descendant(pid):
    """The last of a chain of only children."""
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return descendant(int(children[0])) if children else pid


class Case(unittest.TestCase):
    info, subject = [INFO], SUBJECT

    @contextlib.contextmanager
    def job(self, *command, **variables):
        """A job that must end well and in silence once its input has."""
        environment = {name: value for name, value in os.environ.items() if "RANK" not in name}
        with subprocess.Popen(command, env={**environment, **variables}, text=True, cwd="/",
                              stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                              stderr=subprocess.PIPE, start_new_session=True) as self.process:
            deadline = threading.Timer(DEADLINE_S, os.killpg, (self.process.pid, signal.SIGKILL))
            deadline.start()
            try:
                yield self.process
                errors = self.process.communicate()[1]
            finally:
                deadline.cancel()
                if self.process.poll() is None:
                    os.killpg(self.process.pid, signal.SIGKILL)
        self.assertEqual((self.process.returncode, re.sub(".* held for 10 s.*\n", "", errors)),
                         (0, ""))

    @contextlib.contextmanager
    def running(self, state, *wrapper, **variables):
        """Yields the subject's pid, as it sees that."""
        with self.job(*wrapper, self.subject, state, **(variables or SHM)) as process:
            yield int(process.stdout.readline() or self.fail(process.stderr.read()))

    def endpoints(self, pid):
        result = call(*self.info, "--json", "--pid", str(pid))
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        self.assertLess(len(result.stdout), 20000)
        return {endpoint["rank"]: endpoint for endpoint in json.loads(result.stdout)["endpoints"]}

    def assert_fails(self, pid, cause, status=1):
        result = call(*self.info, "--pid", str(pid))
        self.assertEqual((result.returncode, result.stdout), (status, ""))
        self.assertRegex(result.stderr, rf"\Apsm2-info: .*{cause}.*\n\Z")

    def assert_usual(self, pid, path):
        endpoints = self.endpoints(pid)
        self.assertEqual(list(endpoints), [10, 11])
        first, second = endpoints[10], endpoints[11]
        self.assertEqual([(item["tag"], item["bytes"], item["rank"]) for item in first["receives"]],
                         [(AWAITED, 16, 11)])
        self.assertEqual([(item["tag"], item["bytes"], item["peer"])
                          for item in first["unexpected"]],
                         [(STRAY, 5, f"rank 11 at {second['address']}")])
        self.assertEqual([(peer["rank"], peer["epid"], peer["state"], peer["path"])
                          for peer in first["peers"]], [(11, second["epid"], "up", path)])
        self.assertEqual([first["counts"][key] for key in ("receives", "unexpected", "sends")],
                         [1, 1, 0])
        self.assertEqual([(item["name"], item["peers"], item["sent_bytes"])
                          for item in second["paths"] if item["sent"]], [(path, 1, 5)])
        self.assertEqual(first["counters"].get("connects"), 1 if path == "network" else None)
        return first

    def check_each_activity(self, path, *wrapper, **variables):
        for state in "wait", "poll", "compute":
            with self.subTest(state), self.running(state, *wrapper, **variables) as pid:
                until(lambda: state != "wait" or self.endpoints(pid)[10]["blocked_on"])
                first = self.assert_usual(pid, path)
                self.assertEqual([item["tag"] for item in first["blocked_on"]],
                                 [AWAITED] * (state == "wait"))
        return first


class Report(Case):
    def test_over_shared_memory(self):
        self.assertEqual(self.check_each_activity("shm", **SHM)["rails"], [])

    def test_over_udp(self):
        rails = self.check_each_activity("network", **UDP)["rails"]
        self.assertIn("udp on lo", rails[0]["description"])

    def test_as_text(self):
        with self.running("large", **UDP) as pid:
            text = call(INFO, "-p", str(pid)).stdout
        for line in (
                rf"process {pid}, endpoint 1 of 2: rank 10 at udp 127.0.0.1:\d+, anypsm .*",
                rf"  waiting receives: 1\n    tag {AWAITED}, .*, from rank 11 at udp .*",
                "  waiting sends: 1",
                rf"    send: tag {LARGE}, 0 of 1048576 bytes moved, with rank 11 at .*",
                rf"  unexpected messages: 1\n    tag {STRAY}, 5 bytes, from rank 11 at .*",
                r"  peers: 1\n    rank 11 at udp .*: up, path network, .*\n.* flow 0: .*",
                r'    rank 10 \(a "label" end \?\) at udp .*',
                r"  network counters .* packets_sent=\d+ .*"):
            self.assertRegex(text, f"(?m)^{line}$")

    def test_a_large_send_shows_at_both_ends(self):
        with self.running("large") as pid:
            message, = until(lambda: self.endpoints(pid)[11]["unexpected"])
            transfer, = self.endpoints(pid)[10]["transfers"]
        self.assertEqual((message["tag"], message["bytes"], message["rank"]), (LARGE, 1 << 20, 10))
        self.assertEqual([transfer[key] for key in ("operation", "tag", "moved", "rank")],
                         ["send", LARGE, 0, 11])

    def test_a_million_requests_are_counted_and_the_first_shown(self):
        with self.running("million", **SHM, PSM2_UNEXPECTED_MB="1") as pid:
            first = self.endpoints(pid)[10]
            text = call(INFO, "--pid", str(pid)).stdout
        self.assertEqual(first["counts"]["receives"], 1000001)
        self.assertEqual([int(item["tag"][:8], 16) for item in first["receives"]],
                         [0x70, *range(1000000, 1000007)])
        self.assertGreater(first["counts"]["held_sends"], 900000)
        self.assertEqual([item["tag"] for item in first["held_sends"]], 8 * [FLOOD])
        self.assertIn("too many unexpected messages", first["peers"][0]["link"])
        self.assertIn("and 999993 more", text)

    def test_the_job_key_is_not_sent(self):
        with self.running("compute", **UDP) as pid, socket.socket(socket.AF_UNIX) as caller:
            caller.settimeout(DEADLINE_S)
            caller.connect(listeners(pid)[0])
            report = caller.makefile("rb").read()
        self.assertTrue(report.endswith(b"\nend\n"))
        self.assertNotRegex(report, b"(?i)KKKK|4b4b4b4b|%d" % 0x4b4b4b4b)

    def test_a_thread_stands_for_its_process(self):
        with self.running("compute") as pid:
            thread = (set(os.listdir(f"/proc/{pid}/task")) - {str(pid)}).pop()
            self.assert_usual(thread, "shm")


class Model(Case):
    def test_over_the_adapter(self):
        first = self.check_each_activity("network", os.environ["TEST_MODEL"], "--",
                                         PSM2_DEVICES="self,hfi")
        self.assertIn("Omni-Path LID", first["address"])


class Errors(Case):
    def test_a_bad_pid(self):
        for text in "", "0", "-1", "+1", "12x", " 1", "4294967297", "9" * 30:
            self.assert_fails(text, "not a process id", 2)
        self.assertEqual(call(INFO, "--pid").returncode, 2)

    def test_no_such_process(self):
        self.assert_fails(2**31 - 1, "there is no process 2147483647")

    def test_a_process_without_endpoints(self):
        self.assert_fails(os.getpid(), "has no open endpoint")

    def test_a_process_that_has_ended(self):
        with subprocess.Popen(["true"]) as process:
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
            self.assert_fails(process.pid, "has ended")

    def test_a_forked_child_does_not_answer_for_its_parent(self):
        with self.running("fork") as child:
            self.assert_fails(child, "has no open endpoint")
            self.assertEqual(sorted(self.endpoints(self.process.pid)), [10, 11])

    def test_a_stopped_process_times_out_and_then_goes_on(self):
        with self.running("wait") as pid:
            os.kill(pid, signal.SIGSTOP)
            os.waitid(os.P_PID, pid, os.WSTOPPED)
            self.assert_fails(pid, "timed out after 3 s .* it is stopped")
            os.kill(pid, signal.SIGCONT)
            self.assert_usual(pid, "shm")

    def test_an_endpoint_in_a_handler_does_not_hide_the_other(self):
        with self.running("handler") as pid:
            result = call(INFO, "--json", "--pid", str(pid))
        self.assertEqual(result.returncode, 1)
        self.assertRegex(result.stderr, "timed out .* on 1 of .* in a handler")
        self.assertEqual([item["rank"] for item in json.loads(result.stdout)["endpoints"]], [11])

    def test_a_process_without_a_free_descriptor_answers_once_it_has_one(self):
        with self.running("wait") as pid:
            taken = {int(name) for name in os.listdir(f"/proc/{pid}/fd")}
            limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
            resource.prlimit(pid, resource.RLIMIT_NOFILE, (min(set(range(99)) - taken), limits[1]))
            self.assert_fails(pid, "timed out .* out of descriptors")
            resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
            self.assert_usual(pid, "shm")

    def test_lost_output(self):
        with self.running("compute") as pid:
            result = call("sh", "-c", f'"$0" --pid {pid} >/dev/full', INFO)
        self.assertEqual(result.returncode, 1)
        self.assertIn("cannot write", result.stderr)


class Callers(Case):
    def test_those_that_never_read_or_leave_at_once_cost_the_job_nothing(self):
        with contextlib.ExitStack() as callers, self.running("wait") as pid:
            descriptors = len(os.listdir(f"/proc/{pid}/fd"))
            for index, name in enumerate(listeners(pid) * 400):
                caller = callers.enter_context(socket.socket(socket.AF_UNIX))
                caller.connect(name)
                if index % 3 == 0:
                    caller.close()
            self.assertEqual(index, 799)
            self.assert_usual(pid, "shm")
            until(lambda: len(os.listdir(f"/proc/{pid}/fd")) <= descriptors)

    def test_many_at_once_are_all_answered(self):
        with self.running("poll") as pid:
            result = call("sh", "-c", f'for i in $(seq 30); do "$0" -p {pid} & done; wait', INFO)
        self.assertEqual((result.stdout.count("endpoint 2 of 2"), result.stderr), (30, ""))

    def test_a_busy_job_that_is_asked_without_pause_gets_its_data_right(self):
        for transport in SHM, UDP:
            answers = 0
            with self.job(os.environ["TEST_PERF"], "--time", "20", **transport) as process:
                while process.poll() is None:
                    answers += not call(INFO, "--pid", str(process.pid)).returncode
            self.assertGreater(answers, 0)

    def test_another_process_with_such_a_name_is_not_believed(self):
        with self.running("compute") as pid, socket.socket(socket.AF_UNIX) as impostor:
            impostor.bind(f"\0anypsm/inquiry/{pid}/0")
            impostor.listen()
            impostor.settimeout(DEADLINE_S)

            def answer():
                with impostor.accept()[0] as caller, contextlib.suppress(OSError):
                    caller.send(b"endpoint\trank:99\nend\n")
            thread = threading.Thread(target=answer)
            thread.start()
            self.assert_usual(pid, "shm")
            thread.join()


def as_user(uid):
    return ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]


class Strangers(Case):
    """Other users and namespaces. The tool runs as OWNER."""
    OWNER = as_user(54321)

    @classmethod
    def setUpClass(cls):
        if os.geteuid() or call(*cls.OWNER, "unshare", "-Urnpf", "true").returncode:
            skip("root, and user namespaces for other users")
        # The build may be where only its owner can look.
        directory = tempfile.mkdtemp()
        cls.addClassCleanup(shutil.rmtree, directory)
        os.chmod(directory, 0o755)
        library = Path(os.environ["TEST_LIBRARY_DIR"], "libpsm2.so.2")
        info, cls.subject, _ = (shutil.copy(file, directory) for file in (INFO, SUBJECT, library))
        os.environ["LD_LIBRARY_PATH"] = directory
        cls.info = [*cls.OWNER, info]

    def ask_directly(self, pid):
        with socket.socket(socket.AF_UNIX) as caller:
            caller.settimeout(DEADLINE_S)
            caller.connect(listeners(pid)[0])
            return caller.makefile("rb").read()

    def test_the_tool_names_another_user(self):
        with self.running("compute", *as_user(54322)) as pid:
            self.assert_fails(pid, r"belongs to another user \(uid 54322\)")

    def test_the_library_refuses_another_user_even_root(self):
        with self.running("compute", *self.OWNER) as pid:
            self.assertEqual(self.ask_directly(pid), b"refused\n")
            self.assert_usual(pid, "shm")

    def test_the_library_refuses_all_where_users_look_alike(self):
        with self.running("compute", *self.OWNER, "unshare", "-U") as pid:
            self.assertEqual(self.ask_directly(pid), b"refused\n")
            self.assert_fails(pid, "refused: its user namespace")

    def test_nobody_is_a_user_too(self):
        self.info = [*as_user(65534), self.info[-1]]
        with self.running("compute", *as_user(65534)) as pid:
            self.assert_usual(pid, "shm")

    def test_a_process_that_cannot_be_traced_answers(self):
        with self.running("undumpable", *self.OWNER) as pid:
            self.assert_usual(pid, "shm")

    def test_the_users_own_container_is_entered(self):
        with self.running("wait", *self.OWNER, "unshare", "-Urnpf", "--kill-child") as pid:
            self.assertEqual(pid, 1)
            self.assert_usual(descendant(self.process.pid), "shm")

    def test_containers_with_the_same_pid_are_told_apart(self):
        container = [*self.OWNER, "unshare", "-Urpf", "--kill-child"]
        other = Strangers()
        with self.running("wait", *container), other.running("wait", *container, **UDP):
            self.assert_usual(descendant(self.process.pid), "shm")
            self.assert_usual(descendant(other.process.pid), "network")

    def test_a_network_namespace_that_cannot_be_entered_is_named(self):
        with self.running("compute", "unshare", "-n", *self.OWNER) as pid:
            self.assert_fails(pid, "another network namespace")


class Mpi(Case):
    """Inside two-hosts."""

    def test_a_rank_shows_its_receive_and_its_peers_on_both_hosts(self):
        if not shutil.which("mpirun"):
            skip("mpirun (Debian package openmpi-bin)")
        with tempfile.TemporaryDirectory(dir="/tmp") as directory:
            file = Path(directory, "pid")
            with self.job(os.environ["TEST_PSM2_RUN"], "mpirun", "--allow-run-as-root", "--host",
                          "host-a:2,host-b:2", os.environ["TEST_MPI_SUBJECT"], file):
                pid, last_pid = until(lambda: file.exists() and file.read_text()).split()
                until(lambda: any(item["tag"].startswith("00000070.00000003.")
                                  for item in self.endpoints(pid)[0]["receives"]))
                peers = self.endpoints(pid)[0]["peers"]
                last = self.endpoints(last_pid)[3]
                file.unlink()
        self.assertEqual({peer["rank"]: (peer["path"], peer["address"].split(":")[0])
                          for peer in peers if peer["rank"]},
                         {1: ("shm", "udp 192.0.2.1"), 2: ("network", "udp 192.0.2.2"),
                          3: ("network", "udp 192.0.2.2")})
        self.assertIn("192.0.2.2", last["address"])


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    unittest.main()
