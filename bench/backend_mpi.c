/* MPI, whose default handler ends the job on any error. */
#include "backend.h"

#include <dlfcn.h>
#include <mpi.h>
#include <string.h>

static int peer;
static MPI_Request pending[MAX_PENDING];
static int pending_count;

int backend_start(int side)
{
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &side);
    peer = !side;
    return side;
}

void backend_connect(void)
{
    MPI_Barrier(MPI_COMM_WORLD);
}

void backend_close(void)
{
    MPI_Finalize();
}

const char *backend_identity(void)
{
    static char version[MPI_MAX_LIBRARY_VERSION_STRING];
    void *preloaded_psm2 = dlsym(RTLD_DEFAULT, "psm2_init");
    Dl_info info;
    int length;

    if (preloaded_psm2 && dladdr(preloaded_psm2, &info))
        return info.dli_fname;
    MPI_Get_library_version(version, &length);
    version[strcspn(version, ",\n")] = '\0';
    return version;
}

void backend_send(uint32_t tag, const void *data, size_t size)
{
    MPI_Send(data, size, MPI_BYTE, peer, tag, MPI_COMM_WORLD);
}

void backend_post_send(uint32_t tag, const void *data, size_t size)
{
    MPI_Isend(data, size, MPI_BYTE, peer, tag, MPI_COMM_WORLD, &pending[pending_count++]);
}

void backend_post_receive(uint32_t tag, void *data, size_t size)
{
    MPI_Irecv(data, size, MPI_BYTE, peer, tag, MPI_COMM_WORLD, &pending[pending_count++]);
}

void backend_wait(void)
{
    /* NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker): it sees one function at a time. */
    MPI_Waitall(pending_count, pending, MPI_STATUSES_IGNORE);
    pending_count = 0;
}

void backend_progress(void)
{
    int found;

    MPI_Iprobe(peer, 0, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
}
