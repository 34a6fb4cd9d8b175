/* Open MPI takes a parameter from the command line, else from a variable, else from the user's
 * file, else from the system's. mpirun passes OMPI_MCA_ variables to every host. */
#include "platform.h"
#include "rank.h"
#include "run.h"
#include "site_file.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A part of Open MPI that has parameters of its own. */
struct part {
    const char *prefix;    /* of its variables */
    const char *user_file; /* within the home directory */
};

static const struct part ompi = { "OMPI_MCA_", ".openmpi/mca-params.conf" };
static const struct part prrte = { "PRTE_MCA_", ".prte/mca-params.conf" }; /* version 5's mpirun */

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

static const char *variable_get(const struct part *part, const char *parameter)
{
    char *variable = format("%s%s", part->prefix, parameter);
    const char *value = getenv(variable);

    free(variable);
    return value;
}

static void variable_set(const struct part *part, const char *parameter, const char *value)
{
    char *variable = format("%s%s", part->prefix, parameter);

    env_set(variable, value);
    free(variable);
}

static bool user_files_set(const struct part *part, const char *parameter)
{
    const char *chosen = variable_get(part, "mca_base_param_files");
    char *paths = chosen ? format("%s", chosen) : format("%s/%s", env_get("HOME"), part->user_file);
    bool found = false;

    for (char *rest = paths, *path; !found && (path = strsep(&rest, ",:"));)
        found = file_sets(path, parameter);
    free(paths);
    return found;
}

static bool is_set(const struct part *part, const char *parameter)
{
    return variable_get(part, parameter) || user_files_set(part, parameter);
}

static void set_default(const char *parameter, const char *value)
{
    if (!is_set(&ompi, parameter))
        variable_set(&ompi, parameter, value);
}

/* Returns the words that go before the agent's path. If an agent is missing, Open MPI 4 exits with
 * 0, and 5 gives no cause. So one that every host has runs ours, or names it and fails. To env, a
 * word with '=' in it is no command. */
static const char *agent_prefix(const char *path)
{
    return strchr(path, '=') ? "/usr/bin/nice -n0 " : "/usr/bin/env ";
}

static bool is_psm2_run(const char *agent, const char *self)
{
    const char *prefix = agent_prefix(agent);

    if (!strncmp(agent, prefix, strlen(prefix)))
        agent += strlen(prefix);
    return !strchr(agent, ' ') && !strcmp(file_name(agent), file_name(self));
}

/* There is room for one agent, whose path Open MPI splits at spaces and passes through a shell. */
static bool become_agent(const struct part *part, const char *parameter, const char *self)
{
    const char *agent = variable_get(part, parameter);

    if (agent && is_psm2_run(agent, self))
        variable_set(part, parameter, NULL); /* that of an enclosing psm2-run */
    if (is_set(part, parameter) || strpbrk(self, " \"$`\\"))
        return false;
    char *command = format("%s%s", agent_prefix(self), self);

    variable_set(part, parameter, command);
    free(command);
    return true;
}

static bool is_one_host_job_of_several_ranks(void)
{
    const char *size = env_get("OMPI_COMM_WORLD_SIZE");

    if (*size)
        return !strcmp(size, env_get("OMPI_COMM_WORLD_LOCAL_SIZE")) && strcmp(size, "1") != 0;
    return !strcmp(env_get("SLURM_STEP_NUM_NODES"), "1");
}

/* When PSM2_DEVICES is unset and all ranks share a host, Open MPI sets it to leave the network out.
 * That would override the site file, and keep the job from spawning or connecting elsewhere. */
static void keep_network(void)
{
    char devices[256] = ALL_DEVICES;

    if (!setting_is_given("PSM2_DEVICES", devices, sizeof(devices)) &&
        is_one_host_job_of_several_ranks())
        env_set(NETWORK_IS_OPTIONAL, "1");
    if (!environment_value("PSM2_DEVICES"))
        env_set("PSM2_DEVICES", devices);
}

/* Ranks on other hosts do not inherit our environment, so Open MPI is told to start every rank
 * through psm2-run. Failing that, version 4 is given the variables to export, in the list that it
 * keeps for --tune files: the public mca_base_env_list would forbid the user's -x. */
static void reach_other_hosts(const char *self, const char *preload_variables)
{
    become_agent(&prrte, "odls_base_exec_agent", self);
    if (!become_agent(&ompi, "orte_fork_agent", self))
        set_default("mca_base_env_list_internal", carry_list(preload_variables));
}

static bool is_rank_of_one_host_job(void)
{
    const char *size = env_get("OMPI_COMM_WORLD_SIZE");

    return *size && !strcmp(size, env_get("OMPI_COMM_WORLD_LOCAL_SIZE"));
}

/* Only version 4's osc pt2pt carries one-sided calls over PSM2, and Debian excludes it along with
 * ucx. It refuses MPI_THREAD_MULTIPLE, though, so osc rdma keeps first choice where it is sure to
 * work. */
static void enable_one_sided_calls(void)
{
    set_default("osc", "^ucx");
    if (is_rank_of_one_host_job() && !is_set(&ompi, "btl"))
        set_default("osc_rdma_mtls", "none");
}

void openmpi_setup(const char *self, const char *preload_variables)
{
    bool is_rank = getenv("OMPI_COMM_WORLD_RANK") != NULL;
    const char *agent = variable_get(&ompi, "orte_fork_agent");

    if (is_rank)
        carry_restore();
    else
        carry_pack();
    if (is_rank && !(agent && is_psm2_run(agent, self)))
        env_set(SPAWN_AGENT, self);
    if (rank_is_launched())
        keep_network();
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
