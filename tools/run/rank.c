#include "rank.h"

#include "site_file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Not SLURM_PROCID, which every task and batch script has, MPI or not. */
static const char *launched_rank(void)
{
    static const char *const names[] = { "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK" };

    for (size_t i = 0; i < sizeof(names) / sizeof(*names); i++) {
        const char *rank = getenv(names[i]);

        if (rank)
            return rank;
    }
    return NULL;
}

bool rank_is_launched(void)
{
    return launched_rank() != NULL;
}

/* A process that no launcher has given a rank is a job by itself. */
static bool is_first_rank(void)
{
    const char *rank = launched_rank();

    if (!rank)
        rank = getenv("PMI_ID"); /* hydra's, when it is reached through a port */
    if (!rank)
        rank = getenv("SLURM_PROCID");
    return !rank || !strcmp(rank, "0");
}

static bool is_spawned(void)
{
    const char *by_hydra = getenv("PMI_SPAWNED");

    return getenv("OMPI_PARENT_PORT") || (by_hydra && strcmp(by_hydra, "0") != 0);
}

/* Takes the words that the library's switches take. */
static bool switch_is(const char *name, bool on)
{
    static const char *const words[][5] = { { "0", "n", "no", "off", "false" },
                                            { "1", "y", "yes", "on", "true" } };
    char value[128], word[8];

    if (!setting_is_given(name, value, sizeof(value)) || sscanf(value, "%7s", word) != 1)
        return false;
    for (size_t i = 0; i < sizeof(*words) / sizeof(**words); i++)
        if (!strcasecmp(word, words[on][i]))
            return true;
    return false;
}

bool rank_warns_for_job(void)
{
    return is_first_rank() && !is_spawned() && !switch_is("PSM2_WARN_MPI", false);
}

bool rank_hides_failed_open(void)
{
    return switch_is("PSM2_NO_VERBOSE_ERRORS", true);
}

void rank_abort_on_lost_peer(void)
{
    if (!setting_is_given("PSM2_ON_PEER_LOST", NULL, 0))
        setenv("PSM2_ON_PEER_LOST", "abort", 1);
}
