#include "base/rank.h"

#include <ctype.h>
#include <stdlib.h>

/* An MPI's own come before a scheduler's: under Slurm, mpirun's ranks inherit the SLURM_PROCID of
 * the daemon that started them. */
static const char *const variables[] = {
    "OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK", "PMIX_RANK",    "PMI_RANK",
    "PALS_RANKID",          "FLUX_TASK_RANK",      "SLURM_PROCID",
};

uint32_t rank_from_launcher(void)
{
    for (size_t i = 0; i < ARRAY_SIZE(variables); i++) {
        const char *text = getenv(variables[i]);
        char *end;

        if (!text || !isdigit((unsigned char)*text))
            continue;
        unsigned long rank = strtoul(text, &end, 10);

        if (!*end && rank <= INT32_MAX)
            return rank;
    }
    return RANK_UNKNOWN;
}
