/* Bad settings, and resources that run out. The API suite has the bad arguments: bad_arguments_*.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support.h"

/* Opens an endpoint and closes it again. Returns what was printed. */
static const char *open_briefly(psm2_error_t expected)
{
    psm2_epid_t epid;
    psm2_ep_t ep;

    capture_begin();
    EQUAL(psm2_ep_open(board->key, NULL, &ep, &epid), expected);
    if (!expected)
        OK(psm2_ep_close(ep, PSM2_EP_CLOSE_GRACEFUL, LONG_TIMEOUT));
    return capture_end();
}

CASE(setting_that_is_malformed_draws_one_message, 1, BARE | NO_HANDLER)
{
    static const struct {
        const char *name, *value, *allowed;
        psm2_error_t error;
    } mistakes[] = {
        { "PSM2_DEVICES", "self,tcp", "self, shm and hfi", PSM2_PARAM_ERR },
        { "PSM2_HAL", "verbs", "gen1|udp", PSM2_PARAM_ERR },
        { "PSM2_UDP_IFACE", "no-such0", "subnet", PSM2_EP_NO_NETWORK },
        { "PSM2_UDP_IFACE", "127.0.0.0/33", "subnet", PSM2_EP_NO_NETWORK },
        { "PSM2_UDP_PORT_RANGE", "9-1", "FIRST-LAST", PSM2_PARAM_ERR },
        { "PSM2_UDP_PORT_RANGE", "1-65536", "65535", PSM2_PARAM_ERR },
        { "PSM2_PEER_TIMEOUT", "ten", "a number from 0", PSM2_OK },
        { "PSM2_UNEXPECTED_MB", "-5", "a number from 0", PSM2_OK },
        { "PSM2_MTU", "99999999999999999999", "a number from 256", PSM2_OK },
        { "PSM2_UDP_OFFLOAD", "maybe", "yes or no", PSM2_OK },
        { "PSM2_KASSIST_MODE", "knem", "none", PSM2_OK },
    };

    start_library();
    for (int i = 0; i < COUNT(mistakes); i++) {
        const char *before = getenv(mistakes[i].name);

        set(mistakes[i].name, mistakes[i].value);
        const char *output = open_briefly(mistakes[i].error);

        EQUAL(count_occurrences(output, "\n"), 1);
        check_contains(output, mistakes[i].name);
        check_contains(output, mistakes[i].allowed);
        if (!mistakes[i].error)
            CHECK(!*open_briefly(PSM2_OK));
        set(mistakes[i].name, before);
    }
    OK(psm2_finalize());
}

static psm2_error_t defer_error(psm2_ep_t ep, psm2_error_t error, const char *text,
                                psm2_error_token_t token)
{
    (void)ep, (void)error, (void)text;
    return psm2_error_defer(token);
}

/* In a child, as the handler may end the process. Returns what was printed. */
static const char *fail_to_open(psm2_ep_errhandler_t handler, const uint8_t *key, int expected)
{
    int status;

    capture_begin();
    const pid_t child = fork();

    if (!child) {
        psm2_epid_t epid;
        psm2_ep_t ep;

        psm2_error_register_handler(NULL, handler);
        _exit((int)psm2_ep_open(key, NULL, &ep, &epid));
    }
    EQUAL(waitpid(child, &status, 0), child);
    const char *output = capture_end();

    CHECK(WIFEXITED(status));
    EQUAL(WEXITSTATUS(status), expected);
    return output;
}

CASE(setting_that_fails_the_open_is_named_once_with_any_handler, 1, BARE)
{
    const psm2_ep_errhandler_t handlers[] = { PSM2_ERRHANDLER_NO_HANDLER, remember_error,
                                              PSM2_ERRHANDLER_PSM_HANDLER, defer_error };

    check_contains(fail_to_open(remember_error, board->key, PSM2_INIT_NOT_INIT), "psm2_init");
    start_library();
    check_contains(fail_to_open(remember_error, NULL, PSM2_PARAM_ERR), "is NULL");
    set("PSM2_HAL", "verbs\n");
    for (int quiet = 0; quiet < 2; quiet++) {
        set("PSM2_NO_VERBOSE_ERRORS", quiet ? "1" : "0");
        for (int i = 0; i < COUNT(handlers); i++) {
            const bool exits = i >= 2;
            const char *output =
                fail_to_open(handlers[i], board->key, exits ? 255 : PSM2_PARAM_ERR);

            EQUAL(count_occurrences(output, "\n"), exits || !quiet);
            EQUAL(count_occurrences(output, "PSM2_HAL=verbs is not valid"), exits || !quiet);
        }
    }
    OK(psm2_finalize());
}

CASE(setting_ignores_case_and_spaces, 2, BARE | NO_HANDLER)
{
    const bool local = settings.transport == OVER_SHM;
    uint32_t threshold;
    int shares;

    set("PSM2_DEVICES", local ? " Self, SHM " : "\tSELF,Hfi ");
    set("PSM2_HAL", " UdP\n");
    set("PSM2_UDP_IFACE", rank->index ? " LO " : " 127.0.0.0/8 ");
    set("PSM2_UDP_OFFLOAD", " No ");
    set("PSM2_MQ_RNDV_SHM_THRESH", " 0X1F0 ");
    capture_begin();
    join(rank);
    CHECK(!*capture_end());
    OK(psm2_mq_getopt(rank->mq, PSM2_MQ_RNDV_SHM_SZ, &threshold));
    EQUAL(threshold, 0x1f0);
    OK(psm2_ep_epid_share_memory(rank->ep, rank->epids[!rank->index], &shares));
    EQUAL(shares, local);
    leave(rank);
}

CASE(setting_that_is_misspelt_draws_a_hint, 1, BARE | NO_HANDLER)
{
    set("PSM2_DEVICE", "self");
    set("PSM2_UDP_PORTRANGE", "1-2");
    set("psm2_peer_timeout", "1");
    set("PSM2_MEMORY", "normal"); /* Intel's, and no mistake */
    start_library();
    const char *output = open_briefly(PSM2_OK);

    EQUAL(count_occurrences(output, "\n"), 3);
    check_contains(output, "mean PSM2_DEVICES");
    check_contains(output, "mean PSM2_UDP_PORT_RANGE");
    check_contains(output, "mean PSM2_PEER_TIMEOUT");
    CHECK(!*open_briefly(PSM2_OK));
    OK(psm2_finalize());
}

/* Each rank opens with a key of its own, as those of separate jobs do, and rank 0 calls rank 1. */
static void connect_jobs(struct rank *rank, const char *setting, psm2_error_t expected)
{
    psm2_uuid_t own = { rank->index + 1 };
    psm2_epid_t epid;

    set("PSM2_JOB_KEY", setting);
    OK(psm2_ep_open(own, NULL, &rank->ep, &epid));
    board->epids[rank->index] = epid;
    barrier(rank);
    if (rank->index == 0)
        EQUAL(try_connect(rank, board->epids[1], LONG_TIMEOUT), expected);
    barrier(rank);
    OK(psm2_ep_close(rank->ep, PSM2_EP_CLOSE_FORCE, 0));
    rank->ep = NULL;
}

CASE(setting_of_a_job_key_joins_separate_jobs, 2, BARE)
{
    static const char *const spellings[] = { "c0ffee11-2233-4455-6677-8899aabbccdd",
                                             "C0FFEE112233445566778899AABBCCDD" };

    start_library();
    OK(psm2_error_register_handler(NULL, remember_error));
    connect_jobs(rank, NULL, PSM2_EPID_INVALID_UUID_KEY);
    if (rank->index == 0)
        check_contains(last_error, "the same UUID in PSM2_JOB_KEY");
    connect_jobs(rank, rank->index ? spellings[0] : "c0ffee11-2233-4455-6677-8899aabbccde",
                 PSM2_EPID_INVALID_UUID_KEY);
    connect_jobs(rank, spellings[rank->index], PSM2_OK);
    OK(psm2_finalize());
}

/* Returns the limit that it replaces. */
static rlim_t limit(int resource, rlim_t value)
{
    struct rlimit before;

    EQUAL(getrlimit(resource, &before), 0);
    EQUAL(setrlimit(resource, &(struct rlimit){ value, before.rlim_max }), 0);
    return before.rlim_cur;
}

static rlim_t allow_descriptors(int more)
{
    const int lowest_free = open("/dev/null", O_RDONLY);

    close(lowest_free);
    return limit(RLIMIT_NOFILE, lowest_free + more);
}

static rlim_t allow_mebibytes(int more)
{
    return limit(RLIMIT_AS, proc_bytes("/proc/self/status", "VmSize:") + (rlim_t)more * MIB);
}

static void need_own_allocator(void)
{
    if (SANITIZED)
        skip_case("a sanitizer does not outlive the end of memory");
}

static psm2_error_t attempt_open(struct rank *rank)
{
    return psm2_ep_open(board->key, NULL, &rank->ep, &rank->epids[0]);
}

static psm2_error_t attempt_connect(struct rank *rank)
{
    return try_connect(rank, board->epids[1], LONG_TIMEOUT);
}

/* Allows a little more each time, until that is enough. Returns how many attempts failed. */
static int starve(struct rank *rank, psm2_error_t (*attempt)(struct rank *rank), int resource)
{
    const int descriptors = count_entries("/proc/self/fd");

    for (int more = 0;; more++) {
        note("with %d more", more);
        const rlim_t before =
            resource == RLIMIT_AS ? allow_mebibytes(more) : allow_descriptors(more);
        const psm2_error_t error = attempt(rank);

        limit(resource, before);
        if (!error)
            return more;
        check_contains(last_error, resource == RLIMIT_AS ? "memory" : "descriptors");
        /* The system does not say whether it was memory that a thread lacked. */
        CHECK(error == PSM2_EP_NO_RESOURCES || (error == PSM2_NO_MEMORY && resource == RLIMIT_AS));
        EQUAL(count_entries("/proc/self/fd"), descriptors);
    }
}

static void start_hungry(struct rank *rank, int resource)
{
    OK(psm2_error_register_handler(NULL, remember_error));
    start_library();
    if (rank->index == 1)
        open_private(rank);
    else
        CHECK(starve(rank, attempt_open, resource));
    OK(psm2_mq_init(rank->ep, PSM2_MQ_ORDERMASK_ALL, NULL, 0, &rank->mq));
    board->epids[rank->index] = rank->epids[rank->index];
    barrier_away(rank);
    if (rank->index == 0)
        CHECK(starve(rank, attempt_connect, resource) || settings.transport != OVER_SHM);
    barrier(rank);
    rank->peers[!rank->index] = connect_epid(rank->ep, board->epids[!rank->index]);
    exchange(rank, 1);
    leave(rank);
}

CASE(shortage_of_descriptors_at_open_and_connect, 2, BARE)
{
    start_hungry(rank, RLIMIT_NOFILE);
}

CASE(shortage_of_memory_at_open_and_connect, 2, BARE)
{
    need_own_allocator();
    start_hungry(rank, RLIMIT_AS);
}

/* With no descriptor at all it cannot even refuse a call, and so says why it does not answer. */
CASE(shm_shortage_of_descriptors_at_the_listener, 2, UNCONNECTED)
{
    rlim_t before = 0;

    capture_begin();
    for (int more = 2; more >= 0; more--) {
        if (rank->index == 1)
            before = allow_descriptors(more);
        barrier(rank);
        if (rank->index == 0 && more) {
            EQUAL(try_connect(rank, rank->epids[1], LONG_TIMEOUT), PSM2_EP_NO_RESOURCES);
            check_contains(last_error, "descriptors");
        } else if (rank->index == 0) {
            EQUAL(try_connect(rank, rank->epids[1], SECOND), PSM2_TIMEOUT);
        }
        barrier(rank);
        if (rank->index == 1) {
            limit(RLIMIT_NOFILE, before);
            psm2_mq_get_stats(rank->mq, &(psm2_mq_stats_t){ 0 }); /* waits for the call to end */
        }
    }
    EQUAL(count_occurrences(capture_end(), "descriptors"), rank->index ? 1 : 3);
    barrier(rank);
    connect_rank(rank, !rank->index);
    exchange(rank, 1);
}

/* Meanwhile messages come that there is no room for. They wait, and none is lost. */
CASE(shortage_of_memory_for_requests, 2, 0)
{
    enum { MOST = MIB, MESSAGES = 100 };
    psm2_error_t error = PSM2_OK;

    need_own_allocator();
    if (rank->index == 1) {
        barrier(rank);
        for (int i = 0; i < MESSAGES; i++)
            send_blocking(rank, 0, numbered(i, 30000));
        return;
    }
    psm2_mq_req_t *reqs = calloc(MOST, sizeof(*reqs));
    const rlim_t before = allow_mebibytes(4);
    int posted = 0;

    CHECK(reqs);
    OK(psm2_error_register_handler(rank->ep, remember_error));
    while (posted < MOST && !error) {
        error = psm2_mq_irecv(rank->mq, 0, UINT64_MAX, 0, NULL, 0, NULL, &reqs[posted]);
        posted += !error;
    }
    EQUAL(error, PSM2_NO_MEMORY);
    check_contains(last_error, "memory");
    barrier(rank);
    for (int i = 0; i < 20; i++)
        linger(rank);
    limit(RLIMIT_AS, before);
    while (posted--) {
        OK(psm2_mq_cancel(&reqs[posted]));
        OK(psm2_mq_test(&reqs[posted], NULL));
    }
    free(reqs);
    for (int i = 0; i < MESSAGES; i++)
        receive_blocking(rank, 1, numbered(i, 30000));
}
