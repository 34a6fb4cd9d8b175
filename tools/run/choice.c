/* Leads each MPI to the libfabric provider, unless the user has chosen otherwise. */
#include "mca.h"
#include "rank.h"
#include "shim.h"
#include "site_file.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define INTEL_MPI "Intel(R) MPI Library "

enum {
    FIRST_OF_4 = RELEASE(4, 0, 0),
    OSC_RDMA_FIXED = RELEASE(4, 1, 5),
    FIRST_OF_5 = RELEASE(5, 0, 0)
};

static bool is_given(const char *name)
{
    const char *value = variable_of_user(name);

    return value && *value;
}

/* @list is the providers that the MPI itself was given, if any. Returns whether ours is chosen. */
static bool choose_provider(const char *list)
{
    static char chosen[256];

    if (*list && !list_names(list, PROVIDER))
        return false;
    if (is_given("FI_PROVIDER"))
        return list_names(variable_of_user("FI_PROVIDER"), PROVIDER);
    snprintf(chosen, sizeof(chosen), "%s", *list ? list : PROVIDER);
    variable_set_default("FI_PROVIDER", chosen);
    return true;
}

/* Open MPI has three names for each of its lists of providers. */
static struct mca_value open_mpi_providers(const char *kind)
{
    static const char *const owners[] = { "opal_common", "mtl", "btl" };
    struct mca_value value = { 0 };
    char parameter[64];

    for (size_t i = 0; i < sizeof(owners) / sizeof(*owners) && !*value.text; i++) {
        snprintf(parameter, sizeof(parameter), "%s_ofi_provider_%s", owners[i], kind);
        value = mca_user_value(&mca_ompi, parameter);
    }
    return value;
}

static bool open_mpi_is_given(const char *framework, const char *component)
{
    return list_names(mca_user_value(&mca_ompi, framework).text, component);
}

static bool open_mpi_is_denied(const char *framework, const char *component)
{
    return list_excludes(mca_user_value(&mca_ompi, framework).text, component);
}

bool open_mpi_tolerates_faults(void)
{
    struct mca_value value = mca_user_value(&mca_ompi, "mpi_ft_enable");

    return *value.text && !strchr("0fFnNdD", *value.text);
}

static void set_open_mpi_default(const char *name, const char *value)
{
    if (!mca_user_value(&mca_ompi, name + strlen(mca_ompi.prefix)).is_set)
        variable_set_default(name, value);
}

/* Version 5 takes mtl ofi and btl ofi by itself, once it has the provider. Version 4 has mtl psm2
 * and osc pt2pt, and needs the provider only for windows under MPI_THREAD_MULTIPLE. Debian turns
 * its btl ofi off, with the two others that are named here. */
static void choose_for_open_mpi(void *mpi, unsigned long release)
{
    const bool *is_multiple = library_find_variable(mpi, "ompi_mpi_thread_multiple");
    bool may_use_us = !open_mpi_is_denied("pml", "cm") && !open_mpi_tolerates_faults();
    bool needs_mtl = release >= FIRST_OF_5 && may_use_us && !open_mpi_is_denied("mtl", "ofi");
    bool is_asked_for = open_mpi_is_given("mtl", "ofi") || open_mpi_is_given("btl", "ofi") ||
                        list_names(open_mpi_providers("include").text, PROVIDER);
    bool needs_btl = release >= FIRST_OF_4 && release < FIRST_OF_5 && is_multiple && *is_multiple &&
                     may_use_us &&
                     !(open_mpi_is_denied("mtl", "psm2") && open_mpi_is_denied("mtl", "ofi")) &&
                     !open_mpi_is_denied("btl", "ofi");

    if (!(is_asked_for || needs_btl || needs_mtl) || libfabric_state() == LIBFABRIC_TOO_OLD ||
        list_names(open_mpi_providers("exclude").text, PROVIDER) ||
        !choose_provider(open_mpi_providers("include").text))
        return;
    if (needs_btl) {
        set_open_mpi_default("OMPI_MCA_btl", "^uct,openib");
        set_open_mpi_default("OMPI_MCA_osc_rdma_mtls", "none");
    }
    if ((needs_btl || needs_mtl || open_mpi_is_given("btl", "ofi")) &&
        !setting_is_given("PSM2_ENDPOINTS_PER_RANK", NULL, 0))
        variable_set_default("PSM2_ENDPOINTS_PER_RANK", "2");
    if (needs_btl && release < OSC_RDMA_FIXED)
        osc_rdma_guard_windows();
    btl_ofi_skip_sleep();
}

/* Its libfabric is not loaded yet, and is new enough from 2021.10 on. */
static void choose_for_intel_mpi(const char *release)
{
    char *rest;
    unsigned long year = strtoul(release, &rest, 10);
    unsigned long update = *rest == '.' ? strtoul(rest + 1, NULL, 10) : 0;

    if (year < 2021 || (year == 2021 && update < 10))
        return;
    if (choose_provider(variable("I_MPI_OFI_PROVIDER")) && !is_given("I_MPI_SHM"))
        variable_set_default("I_MPI_FABRICS", "ofi");
}

const char *mpich_setting(const char *name)
{
    static const char *const prefixes[] = { "MVP_", "MPIR_CVAR_", "MPIR_PARAM_", "MPICH_" };
    const char *value = "";
    char full_name[64];

    for (size_t i = 0; i < sizeof(prefixes) / sizeof(*prefixes) && !*value; i++) {
        snprintf(full_name, sizeof(full_name), "%s%s", prefixes[i], name);
        value = variable(full_name);
    }
    return value;
}

/* MPICH fails if it is given a netmod that it lacks, and a libfabric that is built into it cannot
 * load a provider. */
static void choose_for_mpich(const char *device)
{
    const char *netmod = mpich_setting("CH4_NETMOD");

    if (!strstr(device, "ch4") || !strstr(device, "ofi") || libfabric_state() != LIBFABRIC_SUITS ||
        (*netmod && strcasecmp(netmod, "ofi") != 0))
        return;
    if (choose_provider(mpich_setting("OFI_USE_PROVIDER")))
        variable_set_default("MPIR_CVAR_CH4_NETMOD", "ofi");
}

static bool starts_with(const char *text, const char *start)
{
    return !strncmp(text, start, strlen(start));
}

static void choose_by_version(void *mpi, const char *version)
{
    if (open_mpi_release(version))
        choose_for_open_mpi(mpi, open_mpi_release(version));
    else if (starts_with(version, INTEL_MPI))
        choose_for_intel_mpi(version + strlen(INTEL_MPI));
    else
        choose_for_mpich(mpich_device(version).name);
}

/* @own_list is the providers that the MPI itself was given, if any. */
static bool may_reach_us_by_libfabric(const char *own_list)
{
    const char *list = *own_list ? own_list : variable("FI_PROVIDER");

    return list_names(list, "psm2") || (list_names(list, PROVIDER) && provider_is_installed());
}

/* As far as its settings show.  Open MPI is judged by what it then selects. */
static bool takes_another_transport(const char *version)
{
    struct mpich_device device = mpich_device(version);
    const char *netmod = mpich_setting("CH4_NETMOD");

    if (starts_with(version, INTEL_MPI))
        return !may_reach_us_by_libfabric(variable("I_MPI_OFI_PROVIDER"));
    if (!*device.name || strstr(device.name, "psm"))
        return false;
    return !strstr(device.name, "ofi") || (*netmod && strcasecmp(netmod, "ofi") != 0) ||
           !may_reach_us_by_libfabric(mpich_setting("OFI_USE_PROVIDER"));
}

bool choose_for_mpi(const char *question)
{
    void *mpi = library_open_mpi();

    if (!mpi)
        return false;
    const char *version = library_mpi_version(mpi);
    unsigned long release = open_mpi_release(version);
    bool is_own_question = (release != 0) == starts_with(question, "OMPI_");

    if (is_own_question && release && release < OSC_RDMA_FIXED)
        set_open_mpi_default("OMPI_MCA_osc_rdma_network_max_amo", "0"); /* see osc_rdma.c */
    if (is_own_question && provider_is_installed()) {
        rank_abort_on_lost_peer();
        choose_by_version(mpi, version);
    }
    if (is_own_question && !release && takes_another_transport(version))
        refuse_to_go_in_the_clear();
    dlclose(mpi);
    return is_own_question;
}
