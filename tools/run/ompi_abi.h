/* As much of the inside of libmpi as the shim needs. The layouts hold for Open MPI 4.0.1 to 4.1.5,
 * when built without --enable-debug, which makes every object's header longer. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { TYPE_IS_CONTIGUOUS = 0x10, TYPE_HAS_NO_GAPS = 0x20 };
enum { SEND_BUFFERED = 2 };
enum { REQUEST_ACTIVE = 2, REQUEST_COMPLETED = 1 };
enum { OMPI_OUT_OF_RESOURCE = -2, OMPI_NOT_SUPPORTED = -8 };
enum { COMM_TYPE_SHARED = 0 };

/* The start of what an MPI_Datatype points to. */
struct datatype {
    void *header[2];
    uint16_t flags;
    size_t size;
    ptrdiff_t true_lb, true_ub;
};

struct request;
struct request_methods {
    int (*start)(size_t count, struct request **requests);
    int (*free)(struct request **request);
    int (*cancel)(struct request *request, int complete); /* may be NULL */
};

/* The start of what an MPI_Request points to. */
struct request {
    void *header[7];
    int kind;
    struct {
        int source, tag, error, cancelled;
        size_t bytes;
    } status;
    uintptr_t completion;
    int state;
    bool persistent;
    int fortran_handle;
    struct request_methods methods;
    void *callback;
    void *callback_data; /* unused while there is no callback */
};

/* The start of mca_pml, the table through which libmpi calls the chosen PML. */
struct pml {
    void *earlier[9];
    int (*isend_init)(const void *buffer, size_t count, struct datatype *type, int peer, int tag,
                      int mode, void *comm, struct request **request);
    void *isend;
    int (*send)(const void *buffer, size_t count, struct datatype *type, int peer, int tag,
                int mode, void *comm);
};

/* The start of every component, such as mca_pml_base_selected_component, in versions 4 and 5. */
struct component {
    int mca_version[3];
    char project[16];
    int project_version[3];
    char framework[32];
    int framework_version[3];
    char name[64];
};

/* Each PML calls this with its name when it is given peers, first of all within MPI_Init(). Every
 * release has the same arguments. */
int mca_pml_base_pml_check_selected(const char *name, void *peers, size_t count);

/* MPI_Init() chooses the PML with this. Versions 4 and 5 have the same arguments, here and below.
 */
int mca_pml_base_select(bool progress_threads, bool mpi_threads);

/* The root of MPI_Comm_spawn() or MPI_Comm_spawn_multiple() starts the new job with this. */
int ompi_dpm_spawn(int count, const char **commands, char ***arguments, const int *ranks,
                   const void *infos, const char *port);

/* btl ofi's compare-and-swap. */
int mca_btl_ofi_acswap(void *btl, void *peer, void *result, uint64_t target, void *result_handle,
                       void *target_handle, uint64_t compare, uint64_t value, int flags, int order,
                       void *callback, void *context, void *data);

/* Every new window passes through this. After @comm, version 4 has three arguments of at most a
 * word each, and version 5 has two. */
int ompi_osc_base_select(void *window, void **base, size_t size, int unit, void *comm, void *sixth,
                         void *seventh, void *eighth);
