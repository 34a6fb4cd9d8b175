#include "processes.h"
#include "base.h"
#include "channel.h"
#include "options.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static void find_shim(char shim[PATH_MAX])
{
    char self[PATH_MAX], guess[2 * PATH_MAX];

    if (!realpath("/proc/self/exe", self))
        die("/proc/self/exe: %s", strerror(errno));
    *strrchr(self, '/') = '\0';
    snprintf(guess, sizeof(guess), "%s/%s", self, SHIM_FROM_BINDIR);
    if (!realpath(guess, shim))
        die("cannot find %s: %s", guess, strerror(errno));
    if (strpbrk(shim, " :"))
        die("cannot preload %s: the loader allows no space or colon in the path", shim);
}

static void prepend(const char *variable, const char *value)
{
    const char *old = getenv(variable);
    char *joined;

    if (asprintf(&joined, "%s%s%s", value, old && *old ? ":" : "", old ? old : "") < 0)
        die("out of memory");
    setenv(variable, joined, 1);
    free(joined);
}

static void limit_locked_memory(void)
{
    struct rlimit limit;

    getrlimit(RLIMIT_MEMLOCK, &limit);
    limit.rlim_cur = limit.rlim_max = smaller(options.memlock, limit.rlim_max);
    setrlimit(RLIMIT_MEMLOCK, &limit);
}

/* Only the child stays in the process group, so that killing the group leaves someone to clean up.
 * A parent in another group of the session would not do: the child's end could then orphan the
 * group, and the kernel would hang up on its stopped members. */
static pid_t fork_and_leave_session(void)
{
    int has_left[2];

    if (pipe(has_left))
        die("pipe: %s", strerror(errno));
    pid_t pid = fork();

    if (pid < 0)
        die("fork: %s", strerror(errno));
    if (pid)
        setsid();
    close(has_left[1]);
    while (read(has_left[0], &(char){ 0 }, 1) < 0 && errno == EINTR)
        continue;
    close(has_left[0]);
    return pid;
}

pid_t command_start(const char *root, const sigset_t *mask)
{
    char shim[PATH_MAX];

    find_shim(shim);
    pid_t pid = fork_and_leave_session();

    if (pid)
        return pid;
    setenv(ROOT_VARIABLE, root, 1);
    setenv(RELEASE_VARIABLE, options.release, 1);
    prepend("LD_PRELOAD", shim);
    prepend("ASAN_OPTIONS", "verify_asan_link_order=0");
    if (options.memlock != NO_MEMLOCK_LIMIT)
        limit_locked_memory();
    sigprocmask(SIG_SETMASK, mask, NULL);
    execvp(options.command[0], options.command);

    int error = errno;
    say("cannot run %s: %s", options.command[0], strerror(error));
    _exit(error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
}

int exit_status_of(int wait_status)
{
    return WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 128 + WTERMSIG(wait_status);
}

pid_t parent_of(pid_t pid)
{
    char text[256];

    snprintf(text, sizeof(text), "/proc/%d/stat", pid);
    FILE *status = fopen(text, "re");
    if (!status)
        return 0;
    text[fread(text, 1, sizeof(text) - 1, status)] = '\0';
    fclose(status);

    const char *name_end = strrchr(text, ')');
    return name_end ? (pid_t)strtol(name_end + strlen(") S "), NULL, 10) : 0;
}

static void kill_children(void)
{
    DIR *all = opendir("/proc");

    if (!all)
        die("/proc: %s", strerror(errno));
    for (const struct dirent *entry; (entry = readdir(all));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (pid > 0 && parent_of(pid) == getpid())
            kill(pid, SIGKILL);
    }
    closedir(all);
}

/* The children of a killed child become this process's own. */
void end_descendants(void)
{
    for (pid_t ended; (ended = waitpid(-1, NULL, WNOHANG)) >= 0;) {
        if (!ended) {
            kill_children();
            usleep(1000);
        }
    }
}
