#include "support.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <malloc.h>
#include <netinet/in.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <unistd.h>

char last_error[PSM2_ERRSTRING_MAXLEN];

int64_t read_clock(clockid_t clock)
{
    struct timespec time;

    EQUAL(clock_gettime(clock, &time), 0);
    return time.tv_sec * SECOND + time.tv_nsec;
}

int64_t now(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

void pause_for(int64_t time)
{
    struct timespec left = { time / SECOND, time % SECOND };

    while (nanosleep(&left, &left))
        EQUAL(errno, EINTR);
}

void figure(const char *format, ...)
{
    char text[256];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    dprintf(STDOUT_FILENO, "             %s\n", text);
}

void check_time(const char *what, int64_t start, int64_t deadline)
{
    const int64_t time = now() - start;

    figure("%s: %.1f ms", what, (double)time / 1e6);
    CHECK(time < deadline);
}

void check_memory(const char *what, int64_t bytes, int64_t limit)
{
    figure("%s: %lld KiB", what, (long long)bytes / KIB);
    CHECK(SANITIZED || bytes < limit);
}

int count_entries(const char *directory)
{
    DIR *stream = opendir(directory);
    int count = 0;

    CHECK(stream);
    for (const struct dirent *entry; (entry = readdir(stream));)
        count += strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
    closedir(stream);
    return count;
}

int64_t heap_bytes(void)
{
    const struct mallinfo2 heap = mallinfo2();

    return (int64_t)(heap.uordblks + heap.hblkhd);
}

int64_t proc_bytes(const char *file, const char *field)
{
    FILE *stream = fopen(file, "re");
    int64_t bytes = -1;
    char line[256];

    CHECK(stream);
    while (fgets(line, sizeof(line), stream)) {
        if (!strncmp(line, field, strlen(field)))
            bytes = strtoll(line + strlen(field), NULL, 10) * KIB;
    }
    fclose(stream);
    CHECK(bytes >= 0);
    return bytes;
}

int count_lines(const char *file, const char *containing)
{
    FILE *stream = fopen(file, "re");
    char line[1024];
    int count = 0;

    CHECK(stream);
    while (fgets(line, sizeof(line), stream))
        count += strstr(line, containing) != NULL;
    fclose(stream);
    return count;
}

static struct {
    int file, output;
    char text[16 * KIB];
} capture;

void capture_begin(void)
{
    capture.file = memfd_create("capture", 0);
    capture.output = dup(STDOUT_FILENO);
    check_output = dup(STDERR_FILENO);
    CHECK(dup2(capture.file, STDOUT_FILENO) >= 0 && dup2(capture.file, STDERR_FILENO) >= 0);
}

const char *capture_end(void)
{
    fflush(NULL);
    const ssize_t length = pread(capture.file, capture.text, sizeof(capture.text) - 1, 0);

    CHECK(length >= 0);
    capture.text[length] = '\0';
    CHECK(dup2(capture.output, STDOUT_FILENO) >= 0 && dup2(check_output, STDERR_FILENO) >= 0);
    close(capture.file);
    close(capture.output);
    close(check_output);
    check_output = STDERR_FILENO;
    note("the output was: %s", capture.text);
    return capture.text;
}

int count_occurrences(const char *text, const char *part)
{
    int count = 0;

    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}

void check_contains(const char *text, const char *part)
{
    if (!strstr(text, part))
        FAIL("'%s' is not in '%s'", part, text);
}

psm2_error_t remember_error(psm2_ep_t ep, psm2_error_t error, const char *text,
                            psm2_error_token_t token)
{
    (void)ep, (void)token;
    snprintf(last_error, sizeof(last_error), "%s", text);
    return error;
}

void set(const char *name, const char *value)
{
    EQUAL(value ? setenv(name, value, 1) : unsetenv(name), 0);
}

void join(struct rank *rank)
{
    psm2_error_t errors[MAX_RANKS];

    start_library();
    open_endpoint(rank);
    OK(psm2_ep_connect(rank->ep, rank->count, rank->epids, NULL, errors, rank->peers,
                       LONG_TIMEOUT));
    barrier(rank);
}

void leave(struct rank *rank)
{
    barrier(rank);
    close_endpoint(rank);
    OK(psm2_finalize());
}

void open_private(struct rank *rank)
{
    OK(psm2_ep_open(board->key, NULL, &rank->ep, &rank->epids[rank->index]));
    OK(psm2_mq_init(rank->ep, PSM2_MQ_ORDERMASK_ALL, NULL, 0, &rank->mq));
}

psm2_error_t try_connect(struct rank *rank, psm2_epid_t epid, int64_t timeout)
{
    psm2_epaddr_t address;
    psm2_error_t error;

    OK(psm2_error_register_handler(rank->ep, remember_error));
    const psm2_error_t result =
        psm2_ep_connect(rank->ep, 1, &epid, NULL, &error, &address, timeout);

    EQUAL(error, result);
    return result;
}

void exchange_all_kinds(struct rank *rank, uint32_t id)
{
    const int other = !rank->index;

    for (int kind = 0; rank->index < 2 && kind < KINDS; kind++) {
        struct transfer *send =
            start_send(rank, other, numbered(id << 8 | kind << 1 | other, kind_lengths[kind]));

        receive_blocking(rank, other,
                         numbered(id << 8 | kind << 1 | rank->index, kind_lengths[kind]));
        finish_send(send);
    }
}

/* A process stops thread by thread. */
static bool has_stopped(pid_t pid)
{
    char path[320];
    bool stopped = true;

    snprintf(path, sizeof(path), "/proc/%d/task", pid);
    DIR *threads = opendir(path);

    CHECK(threads);
    for (const struct dirent *thread; stopped && (thread = readdir(threads));) {
        snprintf(path, sizeof(path), "/proc/%d/task/%s/stat", pid, thread->d_name);
        stopped = thread->d_name[0] == '.' || count_lines(path, ") T ");
    }
    closedir(threads);
    return stopped;
}

void stop_rank(int index)
{
    EQUAL(kill(board->pids[index], SIGSTOP), 0);
    while (!has_stopped(board->pids[index]))
        pause_for(MILLISECOND);
}

void resume_rank(int index)
{
    EQUAL(kill(board->pids[index], SIGCONT), 0);
}

static void need_root(void)
{
    if (geteuid())
        skip_case("namespaces and other users need root");
}

void need_program(const char *name)
{
    char text[128];

    snprintf(text, sizeof(text), "PATH=$PATH:/usr/sbin:/sbin; command -v %s >/dev/null", name);
    if (!system(text))
        return;
    snprintf(text, sizeof(text), "%s is not installed", name);
    skip_case(text);
}

void isolate(int namespaces)
{
    need_root();
    if (unshare(namespaces))
        skip_case("this system allows no new namespace");
    if (namespaces & CLONE_NEWNS)
        EQUAL(mount("none", "/", "none", MS_REC | MS_PRIVATE, NULL), 0);
}

void become_user(uid_t uid)
{
    need_root();
    if (setgroups(0, NULL) || setgid(uid) || setuid(uid))
        skip_case("this system has no other user");
    /* The change has undone both. */
    CHECK(!prctl(PR_SET_DUMPABLE, 1) && !prctl(PR_SET_PDEATHSIG, SIGKILL));
}

void isolate_network(void)
{
    need_program("ip");
    isolate(CLONE_NEWNET);
    set("PSM2_UDP_IFACE", NULL);
}

int open_namespace_of(int index, const char *kind)
{
    char path[64];

    snprintf(path, sizeof(path), "/proc/%d/ns/%s", board->pids[index], kind);
    const int fd = open(path, O_RDONLY | O_CLOEXEC);

    CHECK(fd >= 0);
    return fd;
}

void enter_namespace_of(int index, const char *kind)
{
    const int fd = open_namespace_of(index, kind);

    EQUAL(setns(fd, 0), 0);
    close(fd);
}

void shell(const char *format, ...)
{
    char command[1024] = "set -e; PATH=$PATH:/usr/sbin:/sbin; ";
    const size_t used = strlen(command);
    va_list args;

    va_start(args, format);
    vsnprintf(command + used, sizeof(command) - used, format, args);
    va_end(args);
    if (system(command))
        FAIL("this failed: %s", command);
}

void address_of_epid(psm2_epid_t epid, struct sockaddr_in *address)
{
    *address = (struct sockaddr_in){ .sin_family = AF_INET,
                                     .sin_port = htons(psm2_epid_port(epid)),
                                     .sin_addr.s_addr = htonl(psm2_epid_nid(epid)) };
}

/* It is below the ports that the kernel hands out, so that no other test is given it meanwhile. */
void use_one_port(void)
{
    struct sockaddr_in address = { AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
    const int probe = socket(AF_INET, SOCK_DGRAM, 0);
    int port = 10000 + getpid() % 20000;
    char text[16];

    CHECK(probe >= 0);
    do
        address.sin_port = htons(++port);
    while (bind(probe, (struct sockaddr *)&address, sizeof(address)) && errno == EADDRINUSE);
    close(probe);
    snprintf(text, sizeof(text), "%d", port);
    set("PSM2_UDP_PORT_RANGE", text);
}

void confine_to(int cores)
{
    cpu_set_t cpus;

    EQUAL(sched_getaffinity(0, sizeof(cpus), &cpus), 0);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, &cpus) && cores-- <= 0)
            CPU_CLR(cpu, &cpus);
    }
    EQUAL(sched_setaffinity(0, sizeof(cpus), &cpus), 0);
}
