"""Usage: intel_exercise.py LIBMPI
One rank of a ring that checks the data of sends, puts, gets and atomics. Intel MPI's runtime comes
with no header, and its benchmarks check no data, so this calls it by MPICH's ABI.
"""

import ctypes
import random
import sys
from ctypes import byref, c_int, c_ssize_t, c_void_p

WORLD, BYTE, INT, SUM, INFO_NULL = 0x44000000, 0x4c00010d, 0x4c000405, 0x58000003, 0x1c000000
LOCK_SHARED, STATUS_IGNORE, START = 235, c_void_p(1), c_ssize_t(0)
SIZES = 0, 1, 8, 100, 1500, 9000, 70001, 1 << 21
TICKETS = 20

mpi = ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)  # An error in a call ends the job.


def number(call):
    result = c_int()
    call(WORLD, byref(result))
    return result.value


def pattern(sender, purpose, size):
    return random.Random(f"{sender} {purpose} {size}").randbytes(size)


def send(size):
    incoming = ctypes.create_string_buffer(size)
    mpi.MPI_Sendrecv(pattern(rank, "send", size), size, BYTE, right, 0,
                     incoming, size, BYTE, left, 0, WORLD, STATUS_IGNORE)
    assert incoming.raw == pattern(left, "send", size), size


def put_and_get(size):
    outgoing, incoming = pattern(rank, "put", size), ctypes.create_string_buffer(size)
    for call, buffer in (mpi.MPI_Put, outgoing), (mpi.MPI_Get, incoming):
        mpi.MPI_Win_fence(0, window)
        call(buffer, size, BYTE, right, START, size, BYTE, window)
        mpi.MPI_Win_fence(0, window)
    assert exposed[:size] == pattern(left, "put", size) and incoming.raw == outgoing, size


def draw_tickets():
    exposed[:4] = bytes(4)
    mpi.MPI_Win_fence(0, window)
    one, ticket = c_int(1), c_int()
    for expected in range(TICKETS):
        mpi.MPI_Win_lock(LOCK_SHARED, right, 0, window)
        mpi.MPI_Fetch_and_op(byref(one), byref(ticket), INT, right, START, SUM, window)
        mpi.MPI_Win_unlock(right, window)
        assert ticket.value == expected


mpi.MPI_Init(None, None)
rank, ranks = number(mpi.MPI_Comm_rank), number(mpi.MPI_Comm_size)
left, right = (rank - 1) % ranks, (rank + 1) % ranks
exposed, window = ctypes.create_string_buffer(max(SIZES)), c_int()
mpi.MPI_Win_create(exposed, c_ssize_t(len(exposed)), 1, INFO_NULL, WORLD, byref(window))
for length in SIZES:
    send(length)
    put_and_get(length)
draw_tickets()
mpi.MPI_Win_free(byref(window))
mpi.MPI_Finalize()
print(f"rank {rank} of {ranks} passed")
