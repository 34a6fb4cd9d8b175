/* Asking each endpoint of a process for its report. */
#include "inspect.h"

#include "base/system.h"

#include <ctype.h>
#include <err.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { TIMEOUT_S = 3 };

#define RETRY_INTERVAL (5 * MILLISECOND)

enum outcome { WAITING, ANSWERED, REFUSED, GONE, CUT_SHORT, FOREIGN, OUTCOMES };

struct call {
    struct sockaddr_un address;
    enum outcome outcome;
    int fd; /* -1 unless connected */
    char *report;
    size_t length;
};

struct calls {
    struct call *all;
    unsigned count;
};

static void *need(void *memory)
{
    if (!memory)
        errx(1, "out of memory");
    return memory;
}

static pid_t parse_pid(const char *text)
{
    char *end;
    long pid = strtol(text, &end, 10);

    if (!isdigit((unsigned char)*text) || *end || pid < 1 || pid > INT32_MAX)
        errx(2, "--pid %s: not a process id; try --help", text);
    return pid;
}

static int compare_names(const void *a, const void *b)
{
    return memcmp(&((const struct call *)a)->address, &((const struct call *)b)->address,
                  sizeof(struct sockaddr_un));
}

/* Anybody can take such a name, so these are only candidates. */
static struct calls list_listeners(const struct process *process)
{
    FILE *table = fopen("/proc/self/net/unix", "re");
    struct calls calls = { 0 };
    char line[512], prefix[64];

    if (!table)
        err(1, "cannot list the sockets of process %d", (int)process->pid);
    snprintf(prefix, sizeof(prefix), INQUIRY_PREFIX, (int)process->own_pid);
    while (fgets(line, sizeof(line), table)) {
        struct call call = { .address.sun_family = AF_UNIX, .fd = -1 };
        char *name = call.address.sun_path + 1;

        /* The flags 00010000 are those of a listener. */
        if (sscanf(line, "%*s %*s %*s 00010000 %*s %*s %*s @%106s", name) != 1 ||
            strncmp(name, prefix, strlen(prefix)) != 0)
            continue;
        bool is_new = true; /* the table may repeat a line if it changes while it is read */

        for (unsigned i = 0; i < calls.count; i++)
            is_new &= strcmp(name, calls.all[i].address.sun_path + 1) != 0;
        if (is_new) {
            calls.all = need(realloc(calls.all, (calls.count + 1) * sizeof(call)));
            calls.all[calls.count++] = call;
        }
    }
    fclose(table);
    if (calls.count)
        qsort(calls.all, calls.count, sizeof(*calls.all), compare_names);
    return calls;
}

static void end_call(struct call *call, enum outcome outcome)
{
    close(call->fd);
    call->fd = -1;
    call->outcome = outcome;
}

static bool is_listener_of(int fd, const struct process *process)
{
    struct ucred other;
    socklen_t length = sizeof(other);

    return !getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &other, &length) && other.pid == process->pid &&
           other.uid == geteuid();
}

static void try_connect(struct call *call, const struct process *process)
{
    socklen_t length =
        offsetof(struct sockaddr_un, sun_path) + 1 + strlen(call->address.sun_path + 1);

    call->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (call->fd < 0)
        err(1, "cannot make a socket");
    if (connect(call->fd, (struct sockaddr *)&call->address, length)) {
        if (errno == EACCES || errno == EPERM)
            err(1, "cannot connect to process %d", (int)process->pid);
        end_call(call, errno == EAGAIN ? WAITING : GONE);
    } else if (!is_listener_of(call->fd, process)) {
        end_call(call, FOREIGN);
    } else {
        call->report = need(calloc(INQUIRY_REPORT_MAX + 1, 1));
    }
}

static void try_read(struct call *call)
{
    ssize_t got = read(call->fd, call->report + call->length, INQUIRY_REPORT_MAX - call->length);

    if (got < 0 && errno == EAGAIN)
        return;
    call->length += MAX(got, 0);
    if (strstr(call->report, "\n" INQUIRY_END))
        end_call(call, ANSWERED);
    else if (!strcmp(call->report, INQUIRY_REFUSED))
        end_call(call, REFUSED);
    else if (got <= 0) /* a listener that closes resets those that it has not accepted */
        end_call(call, got < 0 ? GONE : CUT_SHORT);
}

/* All at once, so that they share one timeout.  Nothing tells when a full backlog has room. */
static void make_calls(const struct calls *calls, const struct process *process)
{
    uint64_t deadline = clock_now() + TIMEOUT_S * SECOND;

    for (;; fd_wait(NULL, 0, RETRY_INTERVAL)) {
        bool is_last = clock_now() >= deadline, any_waits = false;

        for (struct call *call = calls->all; call < calls->all + calls->count; call++) {
            if (call->outcome == WAITING && call->fd < 0)
                try_connect(call, process);
            if (call->fd >= 0)
                try_read(call);
            any_waits |= call->outcome == WAITING;
        }
        if (is_last || !any_waits)
            return;
    }
}

/* Returns whether there was anything to complain of. */
static bool complain(const struct process *process, const unsigned tally[OUTCOMES])
{
    int pid = process->pid;

    if (tally[WAITING])
        warnx("timed out after %d s on %u of the endpoints of process %d: %s", TIMEOUT_S,
              tally[WAITING], pid,
              process->is_stopped ? "it is stopped, by a signal or a debugger"
                                  : "it is frozen, out of descriptors, or stuck in a handler");
    else if (tally[REFUSED])
        warnx("process %d refused: its user namespace does not tell this user from others", pid);
    else if (tally[CUT_SHORT])
        warnx("process %d broke off its answer: it has ended, or is out of memory", pid);
    else if (!tally[ANSWERED])
        warnx("process %d has no open endpoint of anypsm's; give the pid of a rank, not of its "
              "launcher",
              pid);
    else
        return false;
    return true;
}

int inspect(const char *pid_text, bool json)
{
    struct process process = process_find(parse_pid(pid_text));
    unsigned tally[OUTCOMES] = { 0 };

    process_join_network(&process);
    struct calls calls = list_listeners(&process);
    char **reports = need(calloc(calls.count + 1, sizeof(*reports)));

    make_calls(&calls, &process);
    for (unsigned i = 0; i < calls.count; i++) {
        if (calls.all[i].outcome == ANSWERED)
            reports[tally[ANSWERED]] = calls.all[i].report;
        tally[calls.all[i].outcome]++;
    }
    if (tally[ANSWERED])
        (json ? show_json : show_text)(process.pid, reports, tally[ANSWERED]);
    for (unsigned i = 0; i < calls.count; i++)
        free(calls.all[i].report);
    free(calls.all);
    free(reports);
    if (fflush(stdout) || ferror(stdout))
        errx(1, "cannot write the report");
    return complain(&process, tally);
}
