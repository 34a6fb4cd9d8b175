"""A seed says the same, byte for byte, alone in a new process as after other seeds."""
import subprocess
import sys

SEEDS = 12


def trace(*arguments):
    return subprocess.run([sys.argv[1], "--trace", *map(str, arguments)], check=True,
                          stdout=subprocess.PIPE).stdout


alone = [trace(seed) for seed in range(SEEDS)]
assert len(set(alone)) == SEEDS, "different seeds had the same conversation"
assert b"".join(alone) == trace(0, SEEDS), "a seed did not replay"
