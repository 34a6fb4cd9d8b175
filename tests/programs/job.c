#include "job.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"
#include "rank.h"

enum { LOOKS_PER_SECOND = 1000 };

struct job {
    pid_t pids[MAX_RANKS]; /* 0 for a rank that has no process */
    int log;               /* the stderr of all ranks */
};

static void set_number(const char *name, uint64_t value)
{
    char text[24];

    snprintf(text, sizeof(text), "%lu", value);
    setenv(name, text, true);
}

static void set_environment(bool is_over_udp)
{
    setenv("PSM2_DEVICES", is_over_udp ? "self,hfi" : "self,shm", true);
    setenv("PSM2_HAL", "udp", true);
    setenv("PSM2_UDP_IFACE", "lo", true);
    setenv("PSM2_KASSIST_MODE", program.reads_peer ? "cma-get" : "none", true);
    set_number("PSM2_UNEXPECTED_MB", program.unexpected_mb);
    set_number("PSM2_FAULT_RECVLOST", program.loss);
    set_number("PSM2_FAULT_SEED", 1 + program.seed % INT32_MAX);
}

static void start_rank(struct job *job, int rank)
{
    const pid_t parent = getpid();

    fflush(stdout);
    job->pids[rank] = fork();
    CHECK(job->pids[rank] >= 0);
    if (job->pids[rank])
        return;
    CHECK(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent);
    CHECK(dup2(job->log, STDERR_FILENO) >= 0);
    rank_run(rank);
}

/* Returns false if the rank has failed. An EXIT step is done only when its process is gone. */
static bool look_at_rank(struct job *job, int rank)
{
    int status;

    if (!job->pids[rank] || waitpid(job->pids[rank], &status, WNOHANG) <= 0)
        return true;
    job->pids[rank] = 0;
    if (WIFSIGNALED(status))
        printf("seed %lu: rank %d: %s\n", program.seed, rank, strsignal(WTERMSIG(status)));
    else if (status)
        printf("seed %lu: rank %d failed\n", program.seed, rank);
    else if (++ledger->steps_done[rank] < program.step_counts[rank])
        start_rank(job, rank);
    return !status;
}

static bool watch_ranks(struct job *job, int deadline_s)
{
    long last_position = 0;

    for (long idle_looks = 0; idle_looks < (long)deadline_s * LOOKS_PER_SECOND; idle_looks++) {
        long position = 0;
        bool is_running = false;

        for (int rank = 0; rank < program.rank_count; rank++) {
            if (!look_at_rank(job, rank))
                return false;
            is_running |= job->pids[rank] != 0;
            position += (long)ledger->steps_done[rank] * MAX_MESSAGES + ledger->items[rank];
        }
        if (!is_running)
            return true;
        if (position != last_position)
            idle_looks = 0;
        last_position = position;
        usleep(1000000 / LOOKS_PER_SECOND);
    }
    printf("seed %lu: hang: no rank has advanced for %d s\n", program.seed, deadline_s);
    return false;
}

/* All are stopped first, so that none reports the death of another. */
static void end_ranks(const struct job *job)
{
    for (int rank = 0; rank < program.rank_count; rank++) {
        if (job->pids[rank])
            kill(job->pids[rank], SIGSTOP);
    }
    for (int rank = 0; rank < program.rank_count; rank++) {
        if (job->pids[rank] && kill(job->pids[rank], SIGKILL) == 0)
            waitpid(job->pids[rank], NULL, 0);
    }
}

static void print_log(int log)
{
    char text[4096];
    ssize_t length;

    for (off_t at = 0; (length = pread(log, text, sizeof(text), at)) > 0; at += length)
        fwrite(text, 1, length, stdout);
}

static void print_positions(void)
{
    for (int rank = 0; rank < program.rank_count; rank++) {
        if (ledger->steps_done[rank] >= program.step_counts[rank])
            continue;
        program_print_step(rank, ledger->steps_done[rank]);
        if (ledger->items[rank] != NO_ITEM)
            printf("%20sat number %d\n", "", ledger->items[rank]);
    }
}

static bool has_step(int rank, enum action action)
{
    for (int i = 0; i < program.step_counts[rank]; i++) {
        if (program.steps[rank][i].action == action)
            return true;
    }
    return false;
}

static bool may_exit_in_mid_message(void)
{
    for (int i = 0; i < program.message_count; i++) {
        const struct message *message = &program.messages[i];

        if (message->is_abandoned && (has_step(program.owners[message->from], EXIT) ||
                                      has_step(program.owners[message->to], EXIT)))
            return true;
    }
    return false;
}

static bool may_exit_while_awaited(void)
{
    for (int i = 0; i < program.receive_count; i++) {
        const struct receive *receive = &program.receives[i];

        if (receive->source != ANY_SOURCE && receive->ending != GETS_MESSAGE &&
            has_step(program.owners[receive->source], EXIT))
            return true;
    }
    return false;
}

/* A rank that exits while a peer depends on it is reported by that peer, and rightly so. */
static bool is_expected(const char *line)
{
    return strstr(line, "its process has ended") &&
           strstr(line, "undelivered: 0 completed sends") &&
           (may_exit_in_mid_message() || may_exit_while_awaited());
}

static bool ended_well(const struct job *job)
{
    FILE *log = fdopen(dup(job->log), "r");
    bool is_clean = true;

    CHECK(log != NULL && !fseek(log, 0, SEEK_SET));
    for (char line[1024]; is_clean && fgets(line, sizeof(line), log);)
        is_clean = is_expected(line);
    fclose(log);
    if (!is_clean)
        printf("seed %lu: a rank wrote to stderr\n", program.seed);
    return is_clean && model_is_in_order();
}

bool job_run(const struct job_options *options)
{
    struct job job = { .log = memfd_create("stderr", 0) };

    ledger = mmap(NULL, sizeof(*ledger), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(job.log >= 0 && ledger != MAP_FAILED);
    psm2_uuid_generate(ledger->key);
    set_environment(options->is_over_udp);
    for (int rank = 0; rank < program.rank_count; rank++)
        start_rank(&job, rank);
    const bool passed = watch_ranks(&job, options->deadline_s) && ended_well(&job);

    end_ranks(&job);
    if (!passed)
        print_log(job.log);
    print_positions();
    munmap(ledger, sizeof(*ledger));
    close(job.log);
    return passed;
}
