/* Open MPI 4 takes a parameter from the command line, else from OMPI_MCA_NAME, else from the
 * user's file, else from the system's. mpirun passes OMPI_MCA_ variables to every host. */
#include "run.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool file_sets(const char *path, const char *parameter)
{
    FILE *file = fopen(path, "re");
    char *line = NULL, name[64];
    size_t size = 0;
    bool found = false;

    if (!file)
        return false;
    while (!found && getline(&line, &size, file) > 0)
        found = sscanf(line, " %63[^= \t\n]", name) == 1 && !strcmp(name, parameter);
    free(line);
    fclose(file);
    return found;
}

static bool user_files_set(const char *parameter)
{
    const char *chosen = getenv("OMPI_MCA_mca_base_param_files");
    char *paths =
        chosen ? format("%s", chosen) : format("%s/.openmpi/mca-params.conf", env_get("HOME"));
    bool found = false;

    for (char *rest = paths, *path; !found && (path = strsep(&rest, ",:"));)
        found = file_sets(path, parameter);
    free(paths);
    return found;
}

static bool is_set(const char *parameter)
{
    char *variable = format("OMPI_MCA_%s", parameter);
    bool set = getenv(variable) || user_files_set(parameter);

    free(variable);
    return set;
}

static void set_default(const char *parameter, const char *value)
{
    char *variable = format("OMPI_MCA_%s", parameter);

    if (!is_set(parameter))
        env_set(variable, value);
    free(variable);
}

/* Ranks on other hosts do not inherit our environment, so Open MPI is told to start every rank
 * through psm2-run. It has room for one such agent, whose path it splits at spaces and passes
 * through a shell. Failing that, it is given the variables to export, in the list that it keeps
 * for --tune files: the public mca_base_env_list would forbid the user's -x. */
static void reach_other_hosts(const char *self, const char *preload_variables)
{
    const char *agent = env_get("OMPI_MCA_orte_fork_agent");

    if (!strchr(agent, ' ') && !strcmp(basename(agent), basename(self)))
        unsetenv("OMPI_MCA_orte_fork_agent"); /* that of an enclosing psm2-run */
    if (is_set("orte_fork_agent") || strpbrk(self, " \"$`\\"))
        set_default("mca_base_env_list_internal", preload_variables);
    else
        set_default("orte_fork_agent", self);
}

static bool is_rank_of_one_host_job(void)
{
    const char *size = env_get("OMPI_COMM_WORLD_SIZE");

    return *size && !strcmp(size, env_get("OMPI_COMM_WORLD_LOCAL_SIZE"));
}

/* Only osc pt2pt carries one-sided calls over PSM2, and Debian excludes it along with ucx. It
 * refuses MPI_THREAD_MULTIPLE, though, so osc rdma keeps first choice where it is sure to work. */
static void enable_one_sided_calls(void)
{
    set_default("osc", "^ucx");
    if (is_rank_of_one_host_job() && !is_set("btl"))
        set_default("osc_rdma_mtls", "none");
}

void openmpi_setup(const char *self, const char *preload_variables)
{
    reach_other_hosts(self, preload_variables);
    enable_one_sided_calls();
}

static void exec_from(const char *dirs, char **command)
{
    char *copy = format("%s", dirs);

    for (char *rest = copy, *dir; (dir = strsep(&rest, ":"));) {
        char *path = format("%s/%s", dir, command[0]);

        if (*dir)
            execv(path, command);
        free(path);
    }
    free(copy);
}

/* mpirun looks in the directories of its --path, then in PATH, then in the working directory,
 * but hands its fork agent the bare name. */
void openmpi_exec_rank(char **command)
{
    if (!getenv("OMPI_COMM_WORLD_RANK") || strchr(command[0], '/'))
        return;
    exec_from(env_get("OMPI_exec_path"), command);
    exec_from(env_get("PATH"), command);
    exec_from(".", command);
}
