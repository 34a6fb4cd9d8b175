/* Error strings and handlers, and bad arguments. */
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "transfer.h"

CASE(error_strings_are_distinct, 1, BARE)
{
    static const int codes[] = { 0,  1,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13,
                                 20, 21, 22, 23, 24, 25, 26, 27, 28, 40, 41, 43, 44,
                                 45, 46, 47, 48, 49, 50, 51, 60, 61, 70, 71 };
    static const int others[] = { 2, 42, 79, PSM2_ERROR_LAST, 1000, INT_MAX, -1, INT_MIN };

    for (int i = 0; i < COUNT(others); i++) {
        const char *text = psm2_error_get_string((psm2_error_t)others[i]);

        CHECK(text && *text);
    }
    for (int i = 0; i < COUNT(codes); i++) {
        const char *text = psm2_error_get_string((psm2_error_t)codes[i]);

        note("code %d", codes[i]);
        CHECK(text && *text);
        CHECK(strcmp(text, psm2_error_get_string((psm2_error_t)2)) != 0);
        for (int earlier = 0; earlier < i; earlier++)
            CHECK(strcmp(text, psm2_error_get_string((psm2_error_t)codes[earlier])) != 0);
    }
}

static psm2_error_t fail_globally(void)
{
    int major = 99, minor = 0;

    return psm2_init(&major, &minor);
}

static psm2_error_t fail_on(psm2_mq_t mq)
{
    uint32_t value;

    return psm2_mq_getopt(mq, 0x3ff, &value);
}

static struct {
    int calls;
    psm2_ep_t ep;
    psm2_error_t error;
} seen;

static psm2_error_t turn_into_timeout(psm2_ep_t ep, psm2_error_t error, const char *text,
                                      psm2_error_token_t token)
{
    CHECK(text && *text && token);
    seen.calls++;
    seen.ep = ep;
    seen.error = error;
    return PSM2_TIMEOUT;
}

CASE(error_global_handler_decides_the_result, 1, BARE)
{
    OK(psm2_error_register_handler(NULL, turn_into_timeout));
    EQUAL(fail_globally(), PSM2_TIMEOUT);
    CHECK(seen.calls == 1 && seen.ep == NULL && seen.error == PSM2_INIT_BAD_API_VERSION);
    OK(psm2_error_register_handler(NULL, PSM2_ERRHANDLER_NO_HANDLER));
    EQUAL(fail_globally(), PSM2_INIT_BAD_API_VERSION);
    EQUAL(seen.calls, 1);
}

CASE(error_endpoint_keeps_the_handler_it_opened_with, 1, 0)
{
    OK(psm2_error_register_handler(NULL, turn_into_timeout));
    REFUSES(fail_on(rank->mq));
    EQUAL(seen.calls, 0);
}

CASE(error_endpoint_handler_is_its_own, 1, 0)
{
    OK(psm2_error_register_handler(rank->ep, turn_into_timeout));
    EQUAL(fail_on(rank->mq), PSM2_TIMEOUT);
    CHECK(seen.calls == 1 && seen.ep == rank->ep && seen.error == PSM2_PARAM_ERR);
    REPORTS(fail_globally(), PSM2_INIT_BAD_API_VERSION);
    OK(psm2_error_register_handler(rank->ep, PSM2_ERRHANDLER_NO_HANDLER));
    EQUAL(fail_on(rank->mq), PSM2_PARAM_ERR);
    EQUAL(seen.calls, 1);
}

static psm2_error_t defer(psm2_ep_t ep, psm2_error_t error, const char *text,
                          psm2_error_token_t token)
{
    (void)ep, (void)error, (void)text;
    return psm2_error_defer(token);
}

static void check_ends_the_process(psm2_ep_errhandler_t handler)
{
    char output[PSM2_ERRSTRING_MAXLEN];
    int ends[2], status;

    EQUAL(pipe(ends), 0);
    const pid_t child = fork();

    CHECK(child >= 0);
    if (!child) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(ends[1], STDERR_FILENO);
        OK(psm2_error_register_handler(NULL, handler));
        fail_globally();
        _exit(EXIT_SUCCESS);
    }
    close(ends[1]);
    EQUAL(waitpid(child, &status, 0), child);
    CHECK(WIFEXITED(status));
    EQUAL(WEXITSTATUS(status), 255);
    CHECK(read(ends[0], output, sizeof(output)) > 0);
    close(ends[0]);
}

CASE(error_library_handler_prints_and_exits, 1, BARE)
{
    check_ends_the_process(PSM2_ERRHANDLER_PSM_HANDLER);
}

CASE(error_deferred_prints_and_exits, 1, BARE)
{
    check_ends_the_process(defer);
}

CASE(error_initial_handler_returns_the_code, 1, BARE | NO_HANDLER)
{
    EQUAL(fail_globally(), PSM2_INIT_BAD_API_VERSION);
}

CASE(bad_arguments_to_the_library, 1, 0)
{
    const uint64_t nid = 1;
    const char *name = "host";
    psm2_epinfo_t info;
    psm2_epid_t epid;
    psm2_ep_t ep;
    int number = 2;

    REFUSES(psm2_init(NULL, &number));
    REFUSES(psm2_init(&number, NULL));
    REFUSES(psm2_error_defer(NULL));
    REFUSES(psm2_ep_num_devunits(NULL));
    REFUSES(psm2_ep_open_opts_get_defaults(NULL));
    REFUSES(psm2_ep_open(NULL, NULL, &ep, &epid));
    REFUSES(psm2_ep_open(board->key, NULL, NULL, &epid));
    REFUSES(psm2_ep_open(board->key, NULL, &ep, NULL));
    REFUSES(psm2_ep_query(NULL, &info));
    REFUSES(psm2_ep_query(&number, NULL));
    REFUSES(psm2_map_nid_hostname(1, NULL, &name));
    REFUSES(psm2_map_nid_hostname(1, &nid, NULL));
    REFUSES(psm2_map_nid_hostname(-1, &nid, &name));
    REFUSES(psm2_poll(NULL));
    REFUSES(psm2_ep_close(NULL, PSM2_EP_CLOSE_FORCE, 0));
    REFUSES(psm2_ep_close(rank->ep, 7, 0));
}

CASE(bad_arguments_to_connections, 1, 0)
{
    psm2_ep_t ep = rank->ep;
    psm2_epid_t epid = rank->epids[0];
    psm2_epaddr_t address = rank->peers[0];
    psm2_error_t error;
    int result;

    REFUSES(psm2_ep_connect(NULL, 1, &epid, NULL, &error, &address, 0));
    REFUSES(psm2_ep_connect(ep, -1, &epid, NULL, &error, &address, 0));
    REFUSES(psm2_ep_connect(ep, 1, NULL, NULL, &error, &address, 0));
    REFUSES(psm2_ep_connect(ep, 1, &epid, NULL, NULL, &address, 0));
    REFUSES(psm2_ep_connect(ep, 1, &epid, NULL, &error, NULL, 0));
    REFUSES(psm2_ep_disconnect(NULL, 1, &address, NULL, &error, 0));
    REFUSES(psm2_ep_disconnect(ep, -1, &address, NULL, &error, 0));
    REFUSES(psm2_ep_disconnect(ep, 1, NULL, NULL, &error, 0));
    REFUSES(psm2_ep_disconnect(ep, 1, &address, NULL, NULL, 0));
    REFUSES(psm2_ep_disconnect2(ep, 1, &address, NULL, &error, 7, 0));
    REFUSES(psm2_ep_epid_lookup(epid, NULL));
    REFUSES(psm2_ep_epid_lookup2(ep, epid, NULL));
    REFUSES(psm2_ep_epid_share_memory(NULL, epid, &result));
    REFUSES(psm2_ep_epid_share_memory(ep, epid, NULL));
    REFUSES(psm2_epaddr_to_epid(NULL, &epid));
    REFUSES(psm2_epaddr_to_epid(address, NULL));
    EQUAL(address, rank->peers[0]);
}

CASE(bad_arguments_to_calls_without_a_result, 1, 0)
{
    psm2_mq_stats_t stats;

    REFUSES((psm2_epaddr_setctxt(NULL, rank), PSM2_PARAM_ERR));
    check_allow_errors();
    EQUAL(psm2_epaddr_getctxt(NULL), NULL);
    psm2_epaddr_setlabel(NULL, "nobody");
    psm2_epaddr_setlabel(rank->peers[0], NULL);
    psm2_uuid_generate(NULL);
    psm2_mq_get_stats(NULL, &stats);
    psm2_mq_get_stats(rank->mq, NULL);
    psm2_am_unregister_handlers(NULL);
    check_forbid_errors();
}

CASE(bad_arguments_to_sends_and_receives, 1, 0)
{
    psm2_mq_t mq = rank->mq;
    psm2_epaddr_t peer = rank->peers[0];
    psm2_mq_tag_t tag = NO_BITS;
    psm2_mq_req_t req = PSM2_MQ_REQINVALID;

    REFUSES(psm2_mq_send(NULL, peer, 0, 0, NULL, 0));
    REFUSES(psm2_mq_send(mq, NULL, 0, 0, NULL, 0));
    REFUSES(psm2_mq_send(mq, peer, 0, 0, NULL, 1));
    REFUSES(psm2_mq_send2(mq, peer, 0, NULL, NULL, 0));
    REFUSES(psm2_mq_isend(NULL, peer, 0, 0, NULL, 0, NULL, &req));
    REFUSES(psm2_mq_isend(mq, NULL, 0, 0, NULL, 0, NULL, &req));
    REFUSES(psm2_mq_isend(mq, peer, 0, 0, NULL, 1, NULL, &req));
    REFUSES(psm2_mq_isend(mq, peer, 0, 0, NULL, 0, NULL, NULL));
    REFUSES(psm2_mq_isend2(mq, peer, 0, NULL, NULL, 0, NULL, &req));
    REFUSES(psm2_mq_irecv(NULL, 0, 0, 0, NULL, 0, NULL, &req));
    REFUSES(psm2_mq_irecv(mq, 0, 0, 0, NULL, 1, NULL, &req));
    REFUSES(psm2_mq_irecv(mq, 0, 0, 0, NULL, 0, NULL, NULL));
    REFUSES(psm2_mq_irecv2(mq, peer, NULL, &tag, 0, NULL, 0, NULL, &req));
    REFUSES(psm2_mq_irecv2(mq, peer, &tag, NULL, 0, NULL, 0, NULL, &req));
    REFUSES(psm2_mq_imrecv(mq, 0, NULL, 0, NULL, NULL));
    req = PSM2_MQ_REQINVALID;
    REFUSES(psm2_mq_imrecv(mq, 0, NULL, 0, NULL, &req));
    REFUSES(psm2_mq_fp_msg(rank->ep, mq, peer, &tag, &tag, 0, NULL, 0, NULL, 0, &req));
    REFUSES(
        psm2_mq_fp_msg(rank->ep, mq, peer, &tag, NULL, 0, NULL, 0, NULL, PSM2_MQ_IRECV_FP, &req));
    REFUSES(
        psm2_mq_fp_msg(rank->ep, mq, NULL, &tag, NULL, 0, NULL, 0, NULL, PSM2_MQ_ISEND_FP, &req));

    check_nothing_waits(rank);
    EQUAL(psm2_mq_ipeek(mq, &req, NULL), PSM2_MQ_NO_COMPLETIONS);

    struct transfer *unmatched = post_for(rank, 0, numbered(1, 0));

    req = unmatched->req;
    REFUSES(psm2_mq_imrecv(mq, 0, NULL, 0, NULL, &req));
    withdraw(unmatched);
}

CASE(bad_arguments_to_queues, 1, 0)
{
    psm2_mq_t mq = rank->mq, out;
    psm2_mq_tag_t tag = NO_BITS;
    psm2_mq_req_t req;
    int count = 1;

    REFUSES(psm2_mq_init(NULL, 0, NULL, 0, &out));
    REFUSES(psm2_mq_init(rank->ep, 0, NULL, 0, NULL));
    REFUSES(psm2_mq_finalize(NULL));
    REFUSES(psm2_mq_iprobe(NULL, 0, 0, NULL));
    REFUSES(psm2_mq_iprobe2(mq, NULL, NULL, &tag, NULL));
    REFUSES(psm2_mq_iprobe2(mq, NULL, &tag, NULL, NULL));
    REFUSES(psm2_mq_improbe(NULL, 0, 0, &req, NULL));
    REFUSES(psm2_mq_improbe(mq, 0, 0, NULL, NULL));
    REFUSES(psm2_mq_improbe2(mq, NULL, &tag, &tag, NULL, NULL));
    REFUSES(psm2_mq_ipeek(NULL, &req, NULL));
    REFUSES(psm2_mq_ipeek(mq, NULL, NULL));
    REFUSES(psm2_mq_ipeek2(mq, NULL, NULL));
    REFUSES(psm2_mq_ipeek_dequeue(NULL, &req));
    REFUSES(psm2_mq_ipeek_dequeue(mq, NULL));
    REFUSES(psm2_mq_ipeek_dequeue_multi(mq, &req, NULL, &count));
    REFUSES(psm2_mq_test(NULL, NULL));
    REFUSES(psm2_mq_test2(NULL, NULL));
    REFUSES(psm2_mq_wait(NULL, NULL));
    REFUSES(psm2_mq_wait2(NULL, NULL));
    REFUSES(psm2_mq_cancel(NULL));
}
