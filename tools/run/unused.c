/* Tells the user of an MPI job that did not use the library.
 *
 * Open MPI shows its choice within MPI_Init(). Any other MPI is judged when the process exits: to
 * stand in front of MPI_Init() would miss a program that looks it up in a library of its choice,
 * and would mislead one that tests for MPI by that name. */
#include "mca.h"
#include "ompi_abi.h"
#include "rank.h"
#include "shim.h"
#include "site_file.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pid_t own_pid; /* a forked child is no rank */

static struct endpoint_counts count_all_endpoints(void)
{
    struct endpoint_counts psm2 = endpoint_count(), provider = provider_count_endpoints();

    return (struct endpoint_counts){ psm2.tried + provider.tried, psm2.opened + provider.opened,
                                     psm2.closed + provider.closed };
}

static bool open_failed(void)
{
    struct endpoint_counts counts = count_all_endpoints();

    return counts.tried && !counts.opened;
}

/* @name is the MPI's own way to choose a provider, and @given its value. */
static void explain_libfabric(FILE *line, const char *mpi, const char *name, const char *given)
{
    if (!*given) {
        name = "FI_PROVIDER";
        given = variable(name);
    }
    if (!strcasecmp(given, "psm2"))
        fprintf(line,
                "%s did not get libfabric's psm2 provider; see whether "
                "'psm2-run fi_info -p psm2' finds it%s",
                mpi, provider_is_installed() ? ", or remove that choice" : "");
    else if (*given && !list_names(given, PROVIDER))
        fprintf(line, "%s was given %s=%.40s; %s", mpi, name, given,
                provider_is_installed() ? "remove that, or set it to " PROVIDER : "set it to psm2");
    else if (!provider_is_installed())
        fprintf(line,
                "%s needs anypsm's libfabric provider, which is not installed; build anypsm with "
                "libfabric's headers, or set FI_PROVIDER=psm2 if its libfabric has that one",
                mpi);
    else
        fprintf(
            line,
            "%s did not take the provider " PROVIDER ", which needs a shared libfabric of 1.17 "
            "or later; FI_LOG_LEVEL=info shows why, and FI_PROVIDER=psm2 may serve an older one",
            mpi);
}

static void explain_openmpi(FILE *line)
{
    struct mca_value pmls = mca_user_value(&mca_ompi, "pml");
    struct mca_value mtls = mca_user_value(&mca_ompi, "mtl");
    bool has_psm2 = mtl_psm2_has_looked();

    if (open_mpi_tolerates_faults())
        fputs("Open MPI was started --with-ft, which needs its own transports", line);
    else if (list_excludes(pmls.text, "cm"))
        fprintf(line, "Open MPI was given pml=%.40s; remove that, or use --mca pml cm", pmls.text);
    else if (!has_psm2 && list_excludes(mtls.text, "ofi"))
        fprintf(line, "Open MPI was given mtl=%.40s; remove that", mtls.text);
    else if (has_psm2 || provider_count_endpoints().opened)
        fprintf(line, "Open MPI preferred another PML, such as ob1 or ucx; add --mca pml cm%s",
                has_psm2 ? " --mca mtl psm2" : " --mca mtl ofi");
    else if (*variable("FI_PROVIDER") && !list_names(variable("FI_PROVIDER"), PROVIDER))
        explain_libfabric(line, "Open MPI", "", "");
    else
        fprintf(line,
                "this Open MPI was built without mtl psm2, or a parameter file turns it off; if "
                "ompi_info lists it, add --mca pml cm --mca mtl psm2, and otherwise --mca pml cm "
                "--mca mtl ofi%s",
                provider_is_installed() ? "" : " -x FI_PROVIDER=psm2");
}

static void explain_intel_mpi(FILE *line)
{
    if (!strcmp(variable("I_MPI_FABRICS"), "shm"))
        fprintf(line, "I_MPI_FABRICS=shm keeps Intel MPI off libfabric; unset it%s",
                provider_is_installed() ? "" : ", and set FI_PROVIDER=psm2");
    else
        explain_libfabric(line, "Intel MPI", "I_MPI_OFI_PROVIDER", variable("I_MPI_OFI_PROVIDER"));
}

static void explain_mpich(FILE *line, const char *mpi, const char *device)
{
    const char *netmod = mpich_setting("CH4_NETMOD");

    if (!strstr(device, "ofi"))
        fprintf(line,
                "this %s was built for %s, which cannot use PSM2 or libfabric; use Open MPI, or an "
                "%s built for ch4:ofi",
                mpi, device, mpi);
    else if (*netmod && strcasecmp(netmod, "ofi") != 0)
        fprintf(line, "%s was given the netmod %.40s; set MPIR_CVAR_CH4_NETMOD=ofi in its place",
                mpi, netmod);
    else
        explain_libfabric(line, mpi, "MPIR_CVAR_OFI_USE_PROVIDER",
                          mpich_setting("OFI_USE_PROVIDER"));
}

static void explain(FILE *line, const char *version)
{
    struct mpich_device device = mpich_device(version);

    if (open_failed())
        fputs("its MPI could not open an endpoint; run psm2-info to see why", line);
    else if (strstr(version, "Open MPI"))
        explain_openmpi(line);
    else if (strstr(version, "Intel(R) MPI"))
        explain_intel_mpi(line);
    else if (*device.name)
        explain_mpich(line, strstr(version, "MVAPICH") ? "MVAPICH" : "MPICH", device.name);
    else
        fprintf(line,
                "its MPI (%.*s) opened no endpoint; use a build of it for PSM2, or for "
                "libfabric with FI_PROVIDER=%s",
                (int)strcspn(version, "\n,"), version, provider_is_installed() ? PROVIDER : "psm2");
}

static bool has_key(void)
{
    return setting_is_given("PSM2_KEY_FILE", NULL, 0);
}

static void tell(void *mpi, const char *advice)
{
    char reason[512] = "";
    FILE *line = fmemopen(reason, sizeof(reason) - 1, "w");

    if (!line)
        return;
    explain(line, library_mpi_version(mpi));
    fclose(line);
    fprintf(stderr, "anypsm[%d]: this job did not use anypsm: %s. %s.\n", (int)getpid(), reason,
            advice);
}

/* Every rank says so, since the first to end takes the others with it. */
void refuse_to_go_in_the_clear(void)
{
    if (!has_key())
        return;
    void *mpi = library_open_mpi();

    if (mpi)
        tell(mpi, "It ends here, since only anypsm would encrypt with PSM2_KEY_FILE");
    _exit(EXIT_FAILURE);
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

    if (!mpi)
        return;
    if ((is_initializing || was_initialized(mpi)) &&
        (has_key() || (rank_warns_for_job() && !(open_failed() && rank_hides_failed_open()))))
        tell(mpi, has_key() ? "Its traffic was NOT encrypted, in spite of PSM2_KEY_FILE"
                            : "PSM2_WARN_MPI=0 silences this");
    dlclose(mpi);
}

/* btl ofi holds an endpoint whichever PML wins, and carries messages only if it is asked to.
 * Even then another btl may carry them, which a key must rule out. */
static bool provider_carries_messages(void *select)
{
    struct endpoint_counts counts = provider_count_endpoints();
    void *libmpi = counts.opened != counts.closed ? library_open_at(select) : NULL;

    if (!libmpi)
        return false;
    const struct component *pml = library_find_variable(libmpi, "mca_pml_base_selected_component");
    bool is_cm = !pml || !strcmp(pml->name, "cm");

    dlclose(libmpi);
    return is_cm || (!has_key() && list_names(mca_user_value(&mca_ompi, "btl").text, "ofi"));
}

/* Open MPI starts every PML to compare them, so one that lost may have opened an endpoint and
 * closed it again. */
int mca_pml_base_select(bool progress_threads, bool mpi_threads)
{
    __typeof__(&mca_pml_base_select) next =
        (__typeof__(next))library_find_next(__func__, __builtin_return_address(0));
    int error = next(progress_threads, mpi_threads);

    if (error || endpoint_count().opened != endpoint_count().closed ||
        provider_carries_messages((void *)next))
        return error;
    refuse_to_go_in_the_clear();
    tell_once(true);
    return error;
}

__attribute__((constructor)) static void note_own_pid(void)
{
    own_pid = getpid();
}

__attribute__((destructor)) static void check_at_exit(void)
{
    if (getpid() == own_pid && !count_all_endpoints().opened)
        tell_once(false);
}
