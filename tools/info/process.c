/* Finding a process, and getting to where its sockets are. */
#include "inspect.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *path_in(pid_t pid, const char *name)
{
    static char path[64];

    snprintf(path, sizeof(path), "/proc/%d/%s", (int)pid, name);
    return path;
}

static void check_proc_is_ours(void)
{
    char self[16] = "";

    if (readlink("/proc/self", self, sizeof(self) - 1) < 0 || atoi(self) != getpid())
        errx(1, "/proc is not mounted, or is that of another pid namespace");
}

static void explain_absence(pid_t pid)
{
    if (kill(pid, 0) && errno == EPERM)
        errx(1, "process %d belongs to another user; only that user may ask", (int)pid);
    errx(1, "there is no process %d on this host, in this pid namespace", (int)pid);
}

/* The number in the given column of a line of /proc/PID/status, or in its last if it has fewer. */
static unsigned long column(const char *line, unsigned index)
{
    for (const char *tab; index && (tab = strchr(line, '\t')); index--)
        line = tab + 1;
    return strtoul(line, NULL, 10);
}

static bool starts_with(const char *line, const char *key)
{
    return !strncmp(line, key, strlen(key));
}

struct process process_find(pid_t pid)
{
    struct process process = { 0 };
    char *line = NULL, state = 0;
    size_t size = 0;
    uid_t user = -1;

    check_proc_is_ours();
    FILE *status = fopen(path_in(pid, "status"), "re");

    while (status && getline(&line, &size, status) > 0) {
        if (starts_with(line, "State:\t"))
            state = line[strlen("State:\t")];
        else if (starts_with(line, "Tgid:")) /* @pid may be a thread's */
            process.pid = process.own_pid = column(line, 1);
        else if (starts_with(line, "NStgid:"))
            process.own_pid = column(line, UINT32_MAX);
        else if (starts_with(line, "Uid:"))
            user = column(line, 2);
    }
    free(line);
    if (status)
        fclose(status);
    if (!process.pid)
        explain_absence(pid);
    if (user != geteuid())
        errx(1, "process %d belongs to another user (uid %u); only that user may ask", (int)pid,
             user);
    if (state == 'Z')
        errx(1, "process %d has ended, or its first thread has", (int)pid);
    process.is_stopped = state == 'T' || state == 't';
    return process;
}

/* These can be compared even where the links in /proc/PID/ns may not be read. */
static bool shares_our_network(pid_t pid)
{
    struct stat ours, theirs;

    return stat("/proc/self/net/unix", &ours) || stat(path_in(pid, "net/unix"), &theirs) ||
           ours.st_ino == theirs.st_ino;
}

/* A user without privilege has it in a user namespace of their own making. */
static bool enter_by_owner(int network)
{
    int owner = ioctl(network, NS_GET_USERNS);
    bool entered = owner >= 0 && !setns(owner, CLONE_NEWUSER) && !setns(network, CLONE_NEWNET);

    if (owner >= 0)
        close(owner);
    return entered;
}

void process_join_network(const struct process *process)
{
    if (shares_our_network(process->pid))
        return;
    int network = open(path_in(process->pid, "ns/net"), O_RDONLY | O_CLOEXEC);

    if (network < 0 || (setns(network, CLONE_NEWNET) && !enter_by_owner(network)))
        errx(1,
             "process %d is in another network namespace, which this user may not enter; run "
             "psm2-info inside its container",
             (int)process->pid);
    close(network);
}
