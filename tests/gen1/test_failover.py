"""Takes one of two rails from checked traffic.  It runs inside the model.

usage: test_failover.py PSM2-MODEL RAIL-TRAFFIC RAIL EVENT...

The events strike that rail of one host in turn: link-down, link-up or fatal.
"""

import os
import signal
import subprocess
import sys

MODEL, TRAFFIC, RAIL, *EVENTS = sys.argv[1:]
DEADLINE_S, ROUNDS = 200, 5
FAILED = f"the path by hfi1_{RAIL} has failed"
BACK = f"the path by hfi1_{RAIL} works again"


def read_until(traffic, lines, text, count):
    while sum(text in line for line in lines) < count:
        lines.append(traffic.stdout.readline())
        assert lines[-1], "the traffic has ended"


def await_rounds(traffic, lines):
    read_until(traffic, lines, "round\n", lines.count("round\n") + ROUNDS)


def strike(traffic, lines):
    lid = int(traffic.stdout.readline()) + int(RAIL)
    told = {FAILED: 0, BACK: 0}
    await_rounds(traffic, lines)
    for event in EVENTS:
        subprocess.run([MODEL, "--inject", f"{event}@{lid}"], check=True)
        news = BACK if event == "link-up" else FAILED
        told[news] += 2  # one from each process
        read_until(traffic, lines, news, told[news])
        await_rounds(traffic, lines)
    traffic.stdin.close()
    lines += traffic.stdout
    assert traffic.wait() == 0
    assert sum("the path by" in line for line in lines) == 2 * len(EVENTS)


def give_up(*_):
    raise TimeoutError


def main():
    lines = []
    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(DEADLINE_S)
    with subprocess.Popen([TRAFFIC], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True,
                          stderr=subprocess.STDOUT, start_new_session=True) as traffic:
        try:
            strike(traffic, lines)
        finally:
            print("".join(line for line in lines if line != "round\n"), end="")
            if traffic.poll() is None:
                os.killpg(traffic.pid, signal.SIGKILL)


if __name__ == "__main__":
    main()
