/* Open MPI reaches PSM2 through its pml cm, which has two faults in persistent sends. libmpi also
 * builds MPI_Alltoall, MPI_Alltoallv, MPI_Alltoallw and large one-sided transfers on those.
 *
 * - Before 4.1.6, if a type's data is contiguous but does not begin at the buffer's address, the
 *   bytes at that address are sent in its place.
 * - A buffered send that is started again repeats its first data, or overruns the buffer.
 *
 * Both are avoided by replacing one entry in libmpi's table of PML calls. That lies below every
 * language binding and PMPI profiler, and no other kind of send passes through it. */
#include "ompi_abi.h"
#include "rank.h"
#include "shim.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { FIRST_KNOWN = RELEASE(4, 0, 1), FIRST_FIXED = RELEASE(4, 1, 6) };

/* Set once, within MPI_Init(). */
static struct pml original;
static struct datatype *byte_type;

/* The arguments of MPI_Bsend_init(). The PML's request is never started: it serves as the handle,
 * and keeps the type and the communicator alive. */
struct buffered_send {
    const void *buffer;
    size_t count;
    struct datatype *type;
    int peer, tag;
    void *comm;
    struct request_methods original_methods;
};

/* Each start is an MPI_Bsend(), which is complete when it returns. */
static int buffered_send_start(size_t count, struct request **requests)
{
    for (size_t i = 0; i < count; i++) {
        struct request *request = requests[i];
        const struct buffered_send *send = request->callback_data;
        int error = original.send(send->buffer, send->count, send->type, send->peer, send->tag,
                                  SEND_BUFFERED, send->comm);

        if (error)
            return error;
        request->status.error = 0;
        request->status.cancelled = 0;
        request->completion = REQUEST_COMPLETED;
        request->state = REQUEST_ACTIVE;
    }
    return 0;
}

/* The PML reuses its requests, and sets their methods only once. */
static int buffered_send_free(struct request **handle)
{
    struct request *request = *handle;
    struct buffered_send *send = request->callback_data;

    request->methods = send->original_methods;
    request->callback_data = NULL;
    free(send);
    return request->methods.free(handle);
}

static int buffered_send_init(const void *buffer, size_t count, struct datatype *type, int peer,
                              int tag, void *comm, struct request **handle)
{
    int error = original.isend_init(buffer, count, type, peer, tag, SEND_BUFFERED, comm, handle);

    if (error)
        return error;
    struct request *request = *handle;
    struct buffered_send *send = malloc(sizeof(*send));
    if (!send) {
        request->methods.free(handle);
        return OMPI_OUT_OF_RESOURCE;
    }
    *send = (struct buffered_send){ buffer, count, type, peer, tag, comm, request->methods };
    request->callback_data = send;
    request->methods = (struct request_methods){ buffered_send_start, buffered_send_free, NULL };
    return 0;
}

static bool is_displaced_block(const struct datatype *type, size_t count)
{
    return type->true_lb && type->size && (type->flags & TYPE_IS_CONTIGUOUS) &&
           (count == 1 || (type->flags & TYPE_HAS_NO_GAPS));
}

/* A displaced block is sent as plain bytes from where it lies. That is the same message, so it is
 * right also where a distribution has fixed an older release. */
static int persistent_send_init(const void *buffer, size_t count, struct datatype *type, int peer,
                                int tag, int mode, void *comm, struct request **handle)
{
    if (mode == SEND_BUFFERED)
        return buffered_send_init(buffer, count, type, peer, tag, comm, handle);
    if (is_displaced_block(type, count)) {
        buffer = (const void *)((uintptr_t)buffer + (uintptr_t)type->true_lb); /* or MPI_BOTTOM */
        count *= type->size;
        type = byte_type;
    }
    return original.isend_init(buffer, count, type, peer, tag, mode, comm, handle);
}

/* Compares two objects whose contents are known with ompi_abi.h. */
static bool layout_is_known(void *libmpi)
{
    const struct datatype *type = library_find_variable(libmpi, "ompi_mpi_double");
    const struct request *request = library_find_variable(libmpi, "ompi_request_empty");

    return type && type->size == sizeof(double) && type->true_ub == sizeof(double) &&
           (type->flags & TYPE_IS_CONTIGUOUS) && request && request->fortran_handle == 1 &&
           request->completion == REQUEST_COMPLETED && request->state == REQUEST_ACTIVE;
}

static bool replace_persistent_sends(void *libmpi)
{
    struct pml *pml = library_find_variable(libmpi, "mca_pml");

    byte_type = library_find_variable(libmpi, "ompi_mpi_byte");
    if (!pml || !byte_type || !layout_is_known(libmpi))
        return false;
    original = *pml;
    pml->isend_init = persistent_send_init;
    return true;
}

static void warn_of_wrong_data(unsigned long release)
{
    if (!rank_warns_for_job())
        return;
    fprintf(stderr,
            "anypsm[%d]: this build of Open MPI %lu.%lu.%lu sends wrong data over PSM2 from "
            "MPI_Send_init, MPI_Ssend_init, MPI_Rsend_init, MPI_Alltoall, MPI_Alltoallv, "
            "MPI_Alltoallw and one-sided calls, given a contiguous datatype that starts at an "
            "offset, such as a subarray. Use Open MPI 4.1.6 or later, or add --mca pml ob1. "
            "PSM2_WARN_MPI=0 silences this.\n",
            (int)getpid(), release >> 16, release >> 8 & 0xff, release & 0xff);
}

static void repair_or_warn(void *libmpi)
{
    unsigned long release = open_mpi_release(library_mpi_version(libmpi));

    if (!release || release >= FIRST_FIXED)
        return;
    if (release < FIRST_KNOWN || !replace_persistent_sends(libmpi))
        warn_of_wrong_data(release);
}

/* Later calls, which may come from several threads, only read @seen. */
int mca_pml_base_pml_check_selected(const char *name, void *peers, size_t count)
{
    static bool seen;
    void *next = library_find_next(__func__, __builtin_return_address(0));

    if (!seen && !strcmp(name, "cm")) {
        void *libmpi = library_open_at(next);

        seen = true;
        if (libmpi) {
            repair_or_warn(libmpi);
            dlclose(libmpi);
        }
    }
    return ((__typeof__(&mca_pml_base_pml_check_selected))next)(name, peers, count);
}
