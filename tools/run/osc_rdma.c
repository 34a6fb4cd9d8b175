/* Before 4.1.5, Open MPI's osc rdma has three faults that windows on the provider would meet.
 *
 * - MPI_Get_accumulate() into a buffer with gaps returns wrong data, if it uses the BTL's atomics.
 * - MPI_Compare_and_swap() hands btl ofi a target that has no registration, which crashes it.
 * - If a window's ranks do not divide evenly among its hosts, some are sought on the wrong one.
 *
 * choice.c avoids the first with a parameter. This avoids the second, and refuses such a window. */
#include "ompi_abi.h"
#include "shim.h"

#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

static void *faulty_mpi; /* set within MPI_Init() */

void osc_rdma_guard_windows(void)
{
    faulty_mpi = library_open_mpi();
}

/* The handle is kept, so that btl ofi stays where it is. */
static void *find_swap(const char *name, const void *caller)
{
    void *btl = library_open_loaded("mca_btl_ofi", name);

    return btl ? dlsym(btl, name) : library_find_next(name, caller);
}

/* The target is in this process's memory then, and after a refusal osc rdma swaps it there. */
int mca_btl_ofi_acswap(void *btl, void *peer, void *result, uint64_t target, void *result_handle,
                       void *target_handle, uint64_t compare, uint64_t value, int flags, int order,
                       void *callback, void *context, void *data)
{
    static __typeof__(&mca_btl_ofi_acswap) _Atomic next;

    if (!target_handle)
        return OMPI_NOT_SUPPORTED;
    if (!next)
        next = (__typeof__(&mca_btl_ofi_acswap))find_swap(__func__, __builtin_return_address(0));
    return next(btl, peer, result, target, result_handle, target_handle, compare, value, flags,
                order, callback, context, data);
}

#define CALL(name, ...) ((int (*)(__VA_ARGS__))dlsym(faulty_mpi, "PMPI_" #name))
#define HANDLE(name) library_find_variable(faulty_mpi, "ompi_mpi_" #name)

static int count_hosts(void *comm)
{
    int rank = -1, hosts;
    void *host;

    if (CALL(Comm_split_type, void *, int, int, void *, void **)(comm, COMM_TYPE_SHARED, 0,
                                                                 HANDLE(info_null), &host))
        return 1;
    CALL(Comm_rank, void *, int *)(host, &rank);
    CALL(Comm_free, void **)(&host);
    int is_first = !rank;

    return CALL(Allreduce, void *, void *, int, void *, void *,
                void *)(&is_first, &hosts, 1, HANDLE(int), HANDLE(op_sum), comm)
               ? 1
               : hosts;
}

/* Each host holds the addresses of some ranks. One formula places them, and another finds them. */
static bool finds_every_rank(int ranks, int hosts)
{
    int share = (ranks + hosts - 1) / hosts;

    for (int rank = 0; rank < ranks; rank++)
        if (rank / share != (int64_t)rank * hosts / ranks)
            return false;
    return true;
}

static bool window_is_safe(void *comm)
{
    int rank = 0, ranks = 0;

    CALL(Comm_rank, void *, int *)(comm, &rank);
    CALL(Comm_size, void *, int *)(comm, &ranks);
    int hosts = ranks > 3 ? count_hosts(comm) : 1;

    if (finds_every_rank(ranks, hosts))
        return true;
    if (!rank)
        fprintf(stderr,
                "anypsm[%d]: refusing a window of %d ranks on %d hosts, in which Open MPI before "
                "4.1.5 would mistake one rank for another. Use a multiple of %d ranks, a thread "
                "level below MPI_THREAD_MULTIPLE, or a later Open MPI.\n",
                (int)getpid(), ranks, hosts, hosts);
    return false;
}

int ompi_osc_base_select(void *window, void **base, size_t size, int unit, void *comm, void *sixth,
                         void *seventh, void *eighth)
{
    __typeof__(&ompi_osc_base_select) next =
        (__typeof__(next))library_find_next(__func__, __builtin_return_address(0));

    if (faulty_mpi && !window_is_safe(comm))
        return OMPI_NOT_SUPPORTED;
    return next(window, base, size, unit, comm, sixth, seventh, eighth);
}
