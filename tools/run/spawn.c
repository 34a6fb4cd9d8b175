/* With `mpirun psm2-run PROGRAM`, mpirun knows nothing of psm2-run, and would start the ranks of
 * MPI_Comm_spawn() without the library. So psm2-run is put in front of their commands, in the
 * function of libmpi that all of Open MPI's spawning goes through. */
#include "ompi_abi.h"
#include "rank.h"
#include "shim.h"

#include <stdlib.h>
#include <string.h>

/* Returns an allocated list of "--", @command and @arguments, which may be NULL. */
static char **agent_arguments(const char *command, char **arguments)
{
    size_t count = 0;

    while (arguments && arguments[count])
        count++;
    char **list = calloc(count + 3, sizeof(*list));

    if (!list)
        return NULL;
    list[0] = (char *)"--";
    list[1] = (char *)command;
    if (count)
        memcpy(list + 2, arguments, count * sizeof(*list));
    return list;
}

int ompi_dpm_spawn(int count, const char **commands, char ***arguments, const int *ranks,
                   const void *infos, const char *port)
{
    __typeof__(&ompi_dpm_spawn) next =
        (__typeof__(next))library_find_next(__func__, __builtin_return_address(0));
    const char *agent = getenv(SPAWN_AGENT);

    if (!agent || count <= 0)
        return next(count, commands, arguments, ranks, infos, port);
    const char **agents = calloc(count, sizeof(*agents));
    char ***lists = calloc(count, sizeof(*lists));
    int made = 0, error = OMPI_OUT_OF_RESOURCE;

    for (; agents && lists && made < count; made++) {
        agents[made] = agent;
        lists[made] = agent_arguments(commands[made], arguments ? arguments[made] : NULL);
        if (!lists[made])
            break;
    }
    if (made == count)
        error = next(count, agents, lists, ranks, infos, port);
    while (made)
        free(lists[--made]);
    free(lists);
    free(agents);
    return error;
}
