/* Tells the user of an MPI job that did not use the library.
 *
 * Open MPI shows its choice within MPI_Init(). Any other MPI is judged when the process exits: to
 * stand in front of MPI_Init() would miss a program that looks it up in a library of its choice,
 * and would mislead one that tests for MPI by that name. */
#include "ompi_abi.h"
#include "rank.h"
#include "shim.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { VERSION_ROOM = 8192 }; /* the largest MPI_MAX_LIBRARY_VERSION_STRING, MPICH's */

static pid_t own_pid; /* a forked child is no rank */

static const char *variable(const char *name)
{
    const char *value = getenv(name);

    return value ? value : "";
}

/* Whether a list of Open MPI's components, or after a '^' of those to omit, leaves @name out. */
static bool excludes(const char *list, const char *name)
{
    return *list && (strstr(list, name) != NULL) == (*list == '^');
}

static void explain_openmpi(FILE *line)
{
    const char *pmls = variable("OMPI_MCA_pml"), *mtls = variable("OMPI_MCA_mtl");

    if (excludes(pmls, "cm"))
        fprintf(line, "Open MPI was given pml=%.40s; remove that, or use --mca pml cm", pmls);
    else if (excludes(mtls, "psm2"))
        fprintf(line,
                "Open MPI was given mtl=%.40s; use --mca mtl psm2, or FI_PROVIDER=psm2 "
                "with mtl ofi",
                mtls);
    else if (!mtl_psm2_has_looked())
        fputs("this Open MPI was built without mtl psm2, or a parameter file turns it off; if "
              "ompi_info lists it, add --mca pml cm --mca mtl psm2, and otherwise --mca pml cm "
              "--mca mtl ofi -x FI_PROVIDER=psm2",
              line);
    else
        fputs("Open MPI preferred another PML, such as ob1 or ucx; add --mca pml cm --mca mtl psm2",
              line);
}

static void explain_libfabric(FILE *line, const char *mpi)
{
    const char *name = *variable("I_MPI_OFI_PROVIDER") ? "I_MPI_OFI_PROVIDER" : "FI_PROVIDER";
    const char *provider = variable(name);

    if (!strcmp(variable("I_MPI_FABRICS"), "shm"))
        fputs("I_MPI_FABRICS=shm keeps Intel MPI off libfabric; unset it, and set "
              "FI_PROVIDER=psm2",
              line);
    else if (!*provider)
        fprintf(line, "%s chose another provider of libfabric; set FI_PROVIDER=psm2", mpi);
    else if (strcasecmp(provider, "psm2") != 0)
        fprintf(line, "%s was given %s=%.40s; set it to psm2", mpi, name, provider);
    else
        fprintf(line,
                "%s did not get libfabric's psm2 provider; see whether "
                "'psm2-run fi_info -p psm2' finds it",
                mpi);
}

static void explain(FILE *line, const char *version)
{
    const char *device = strstr(version, "MPICH Device:");
    char name[32] = "";

    if (device)
        sscanf(device, "MPICH Device: %31s", name);
    if (endpoint_count().tried && !endpoint_count().opened)
        fputs("its MPI could not open an endpoint; run psm2-info to see why", line);
    else if (strstr(version, "Open MPI"))
        explain_openmpi(line);
    else if (strstr(version, "Intel(R) MPI"))
        explain_libfabric(line, "Intel MPI");
    else if (strstr(name, "ofi"))
        explain_libfabric(line, "MPICH");
    else if (*name)
        fprintf(line,
                "this MPICH was built for %s, which cannot use PSM2; use Open MPI, or an "
                "MPICH built for ch4:ofi with FI_PROVIDER=psm2",
                name);
    else
        fprintf(line,
                "its MPI (%.*s) opened no PSM2 endpoint; use a build of it for PSM2, or for "
                "libfabric with FI_PROVIDER=psm2",
                (int)strcspn(version, "\n,"), version);
}

static void tell(void *mpi)
{
    int (*describe)(char *, int *) = (int (*)(char *, int *))dlsym(mpi, "PMPI_Get_library_version");
    static char version[VERSION_ROOM] = "of unknown make";
    char reason[512] = "";
    FILE *line = fmemopen(reason, sizeof(reason) - 1, "w");
    int length;

    if (!line)
        return;
    if (describe)
        describe(version, &length);
    explain(line, version);
    fclose(line);
    fprintf(stderr, "anypsm[%d]: this job did not use anypsm: %s. PSM2_WARN_MPI=0 silences this.\n",
            (int)getpid(), reason);
}

/* MPI lets this be asked at any time, and the answer stays true after MPI_Finalize(). */
static bool was_initialized(void *mpi)
{
    int (*ask)(int *) = (int (*)(int *))dlsym(mpi, "PMPI_Initialized");
    int answer = 0;

    return !ask(&answer) && answer;
}

static void tell_once(bool is_initializing)
{
    static atomic_flag told = ATOMIC_FLAG_INIT;
    void *mpi = atomic_flag_test_and_set(&told) ? NULL : library_open_mpi();
    bool open_failed = endpoint_count().tried && !endpoint_count().opened;

    if (!mpi)
        return;
    if ((is_initializing || was_initialized(mpi)) && rank_warns_for_job() &&
        !(open_failed && rank_hides_failed_open()))
        tell(mpi);
    dlclose(mpi);
}

/* Open MPI starts every PML to compare them, so one that lost may have opened an endpoint and
 * closed it again. */
int mca_pml_base_select(bool progress_threads, bool mpi_threads)
{
    __typeof__(&mca_pml_base_select) next =
        (__typeof__(next))library_find_next(__func__, __builtin_return_address(0));
    int error = next(progress_threads, mpi_threads);

    if (!error && endpoint_count().opened == endpoint_count().closed)
        tell_once(true);
    return error;
}

__attribute__((constructor)) static void note_own_pid(void)
{
    own_pid = getpid();
}

__attribute__((destructor)) static void check_at_exit(void)
{
    if (getpid() == own_pid && !endpoint_count().opened)
        tell_once(false);
}
