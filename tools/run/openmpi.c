/* Brings psm2-run and its defaults to Open MPI's ranks. */
#include "mca.h"
#include "platform.h"
#include "rank.h"
#include "run.h"
#include "site_file.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void variable_set(const struct mca_part *part, const char *parameter, const char *value)
{
    char *variable = format("%s%s", part->prefix, parameter);

    env_set(variable, value);
    free(variable);
}

static bool is_set(const struct mca_part *part, const char *parameter)
{
    return mca_user_value(part, parameter).is_set;
}

static void set_default(const char *parameter, const char *value)
{
    if (!is_set(&mca_ompi, parameter))
        variable_set(&mca_ompi, parameter, value);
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
static bool become_agent(const struct mca_part *part, const char *parameter, const char *self)
{
    const char *agent = mca_variable(part, parameter);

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
    become_agent(&mca_prrte, "odls_base_exec_agent", self);
    if (!become_agent(&mca_ompi, "orte_fork_agent", self))
        set_default("mca_base_env_list_internal", carry_list(preload_variables));
}

static bool is_rank_of_one_host_job(void)
{
    const char *size = env_get("OMPI_COMM_WORLD_SIZE");

    return *size && !strcmp(size, env_get("OMPI_COMM_WORLD_LOCAL_SIZE"));
}

/* Only version 4's osc pt2pt carries one-sided calls over PSM2, and Debian excludes it along with
 * ucx. It refuses MPI_THREAD_MULTIPLE, though, so osc rdma keeps first choice where it is sure to
 * work. The shim adds the libfabric provider for that thread level. */
static void enable_one_sided_calls(void)
{
    set_default("osc", "^ucx");
    if (is_rank_of_one_host_job() && !is_set(&mca_ompi, "btl"))
        set_default("osc_rdma_mtls", "none");
}

/* Open MPI calls a peer when it first sends to it.  But the one address in our epid may be out of
 * that peer's reach, or have failed by then.  So we call everyone at the start, which tells them
 * the rest, unless the job is too large for that. */
static void connect_at_the_start(void)
{
    if (!is_rank_of_one_host_job() && host_has_several_addresses())
        set_default("mpi_add_procs_cutoff", "1025");
}

void openmpi_setup(const char *self, const char *preload_variables)
{
    bool is_rank = getenv("OMPI_COMM_WORLD_RANK") != NULL;
    const char *agent = mca_variable(&mca_ompi, "orte_fork_agent");

    if (is_rank)
        carry_restore();
    else
        carry_pack();
    if (is_rank && !(agent && is_psm2_run(agent, self)))
        env_set(SPAWN_AGENT, self);
    if (rank_is_launched()) {
        keep_network();
        connect_at_the_start();
    }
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
