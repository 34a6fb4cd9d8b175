/* Options, queries and statistics. */
#include <string.h>

#include "transfer.h"

enum { CANARY = 0x5a5a5a5a };

static const int thresholds[] = { PSM2_MQ_RNDV_HFI_SZ, PSM2_MQ_RNDV_SHM_SZ };

/* The getters here also check that no more than four bytes are written. */
static uint32_t get_option(psm2_component_t component, const void *object, int key)
{
    uint32_t value[2] = { CANARY, CANARY };
    uint64_t size = sizeof(value);

    note("option %#x", key);
    OK(psm2_getopt(component, object, key, value, &size));
    EQUAL(size, sizeof(value[0]));
    EQUAL(value[1], CANARY);
    return value[0];
}

static uint32_t get_mq_option(psm2_mq_t mq, int key)
{
    uint32_t value[2] = { CANARY, CANARY };

    OK(psm2_mq_getopt(mq, key, value));
    EQUAL(value[1], CANARY);
    return value[0];
}

static uint32_t query(psm2_info_query_t question, size_t count, psm2_info_query_arg_t *args)
{
    uint32_t answer[2] = { CANARY, CANARY };

    note("query %d", question);
    OK(psm2_info_query(question, answer, count, args));
    CHECK(answer[0] != CANARY);
    EQUAL(answer[1], CANARY);
    return answer[0];
}

static psm2_error_t set_option(psm2_component_t component, const void *object, int key,
                               uint32_t value)
{
    return psm2_setopt(component, object, key, &value, sizeof(value));
}

CASE(option_debug_mask_needs_no_init, 1, BARE)
{
    const uint32_t initial = get_option(PSM2_COMPONENT_CORE, NULL, PSM2_CORE_OPT_DEBUG);

    OK(set_option(PSM2_COMPONENT_CORE, NULL, PSM2_CORE_OPT_DEBUG, initial ^ 1));
    EQUAL(get_option(PSM2_COMPONENT_CORE, NULL, PSM2_CORE_OPT_DEBUG), initial ^ 1);
}

CASE(option_context_is_the_pointer_itself, 1, 0)
{
    void *context = NULL;
    uint64_t size = sizeof(context);

    OK(psm2_setopt(PSM2_COMPONENT_CORE, rank->peers[0], PSM2_CORE_OPT_EP_CTXT, rank, size));
    EQUAL(psm2_epaddr_getctxt(rank->peers[0]), rank);
    psm2_epaddr_setctxt(rank->peers[0], board);
    OK(psm2_getopt(PSM2_COMPONENT_CORE, rank->peers[0], PSM2_CORE_OPT_EP_CTXT, &context, &size));
    EQUAL(context, board);
    EQUAL(size, sizeof(context));
}

CASE(option_thresholds_read_back_either_way, 1, 0)
{
    for (int i = 0; i < COUNT(thresholds); i++) {
        const uint32_t value = 70000 + i;

        OK(psm2_mq_setopt(rank->mq, thresholds[i], &value));
        EQUAL(get_option(PSM2_COMPONENT_MQ, rank->mq, thresholds[i]), value);
        OK(set_option(PSM2_COMPONENT_MQ, rank->mq, thresholds[i], 32768 + i));
    }
    for (int i = 0; i < COUNT(thresholds); i++)
        EQUAL(get_mq_option(rank->mq, thresholds[i]), 32768 + i);
    OK(psm2_mq_setopt(rank->mq, PSM2_MQ_MAX_SYSBUF_MBYTES, &(uint32_t){ 1 }));
    OK(psm2_mq_getopt(rank->mq, PSM2_MQ_MAX_SYSBUF_MBYTES, &(uint32_t){ 0 }));
}

CASE(option_only_the_first_mq_init_counts, 1, BARE)
{
    uint32_t value = 12345;
    const struct psm2_optkey option = { PSM2_MQ_RNDV_SHM_SZ, &value };

    start_library();
    OK(psm2_ep_open(board->key, NULL, &rank->ep, &rank->epids[0]));
    for (; value < 12347; value++) {
        OK(psm2_mq_init(rank->ep, PSM2_MQ_ORDERMASK_ALL, &option, 1, &rank->mq));
        EQUAL(get_mq_option(rank->mq, PSM2_MQ_RNDV_SHM_SZ), 12345);
    }
    close_endpoint(rank);
    OK(psm2_finalize());
}

/* The sender's thresholds alone decide, so the receiver keeps its own. */
CASE(option_any_threshold_carries_any_size, 2, DATA)
{
    static const uint32_t values[] = { 0, 1000, 256 * KIB, UINT32_MAX };

    for (int i = 0; i < COUNT(values) * KINDS; i++) {
        struct message message = numbered(i, kind_lengths[i % KINDS]);

        note("%u bytes with a threshold of %u", message.length, values[i / KINDS]);
        if (rank->index == 1) {
            receive_blocking(rank, 0, message);
            continue;
        }
        for (int key = 0; key < COUNT(thresholds); key++)
            OK(psm2_mq_setopt(rank->mq, thresholds[key], &values[i / KINDS]));
        send_blocking(rank, 1, message);
    }
}

CASE(option_active_message_limits_are_read_only, 1, 0)
{
    struct psm2_am_parameters limits;
    size_t size;

    OK(psm2_am_get_parameters(rank->ep, &limits, sizeof(limits), &size));
    const struct {
        int key;
        uint32_t value;
    } options[] = {
        { PSM2_AM_OPT_FRAG_SZ, limits.max_request_short },
        { PSM2_AM_OPT_NARGS, limits.max_nargs },
        { PSM2_AM_OPT_HANDLERS, limits.max_handlers },
    };

    for (int i = 0; i < COUNT(options); i++) {
        RETURNS(set_option(PSM2_COMPONENT_AM, NULL, options[i].key, 1), PSM2_OPT_READONLY);
        EQUAL(get_option(PSM2_COMPONENT_AM, NULL, options[i].key), options[i].value);
        EQUAL(get_option(PSM2_COMPONENT_AM, rank->peers[0], options[i].key), options[i].value);
    }
}

CASE(option_service_levels_read_back, 2, APART)
{
    const void *objects[] = { rank->ep, rank->peers[!rank->index] };
    const int keys[] = { PSM2_IB_OPT_DF_SL, PSM2_IB_OPT_EP_SL };

    for (int i = 0; i < COUNT(keys); i++) {
        const uint32_t initial = get_option(PSM2_COMPONENT_IB, objects[i], keys[i]);

        OK(set_option(PSM2_COMPONENT_IB, objects[i], keys[i], 3));
        REFUSES(set_option(PSM2_COMPONENT_IB, objects[i], keys[i], 99));
        EQUAL(get_option(PSM2_COMPONENT_IB, objects[i], keys[i]), 3);
        OK(set_option(PSM2_COMPONENT_IB, objects[i], keys[i], initial));
    }
    exchange(rank, 1);
}

CASE(option_short_buffer_learns_the_size, 1, 0)
{
    uint32_t value = CANARY;
    uint64_t size = 2;

    RETURNS(psm2_getopt(PSM2_COMPONENT_MQ, rank->mq, PSM2_MQ_RNDV_SHM_SZ, &value, &size),
            PSM2_NO_MEMORY);
    EQUAL(size, sizeof(value));
    RETURNS(psm2_getopt(PSM2_COMPONENT_CORE, rank->peers[0], PSM2_CORE_OPT_EP_CTXT, &value, &size),
            PSM2_NO_MEMORY);
    EQUAL(size, sizeof(void *));
    EQUAL(value, CANARY);
}

CASE(bad_arguments_to_options, 1, 0)
{
    const int key = PSM2_MQ_RNDV_SHM_SZ;
    uint32_t value = 0;
    uint64_t size = sizeof(value);

    REFUSES(psm2_mq_getopt(rank->mq, 0x3ff, &value));
    REFUSES(psm2_mq_setopt(rank->mq, 0x3ff, &value));
    REFUSES(psm2_getopt((psm2_component_t)9, NULL, key, &value, &size));
    REFUSES(set_option((psm2_component_t)9, NULL, key, 1));
    REFUSES(psm2_getopt(PSM2_COMPONENT_CORE, NULL, key, &value, &size));
    REFUSES(set_option(PSM2_COMPONENT_AM, NULL, 0x4ff, 1));
    REFUSES(psm2_mq_getopt(NULL, key, &value));
    REFUSES(psm2_mq_getopt(rank->mq, key, NULL));
    REFUSES(psm2_mq_setopt(rank->mq, key, NULL));
    REFUSES(psm2_getopt(PSM2_COMPONENT_MQ, NULL, key, &value, &size));
    REFUSES(psm2_getopt(PSM2_COMPONENT_MQ, rank->mq, key, NULL, &size));
    REFUSES(psm2_getopt(PSM2_COMPONENT_MQ, rank->mq, key, &value, NULL));
    REFUSES(psm2_setopt(PSM2_COMPONENT_MQ, rank->mq, key, NULL, size));
    REFUSES(psm2_setopt(PSM2_COMPONENT_MQ, rank->mq, key, &value, 2));
    REFUSES(psm2_setopt(PSM2_COMPONENT_CORE, NULL, PSM2_CORE_OPT_EP_CTXT, rank, sizeof(void *)));
}

/* What libfabric and NCCL ask first. They set only the 32 bits of the unit. */
CASE(query_finds_an_active_unit_without_init, 1, BARE)
{
    const uint32_t units = query(PSM2_INFO_QUERY_NUM_UNITS, 0, NULL);
    psm2_info_query_arg_t args[2];
    uint32_t counted;

    memset(args, 0xff, sizeof(args));
    args[0].unit = 0;
    args[1].port = 1;
    CHECK(units >= 1 && units <= 4);
    CHECK(query(PSM2_INFO_QUERY_NUM_PORTS, 0, NULL) >= 1);
    CHECK(query(PSM2_INFO_QUERY_UNIT_STATUS, 1, args));
    CHECK(query(PSM2_INFO_QUERY_UNIT_PORT_STATUS, 2, args));
    const uint32_t unused = query(PSM2_INFO_QUERY_NUM_FREE_CONTEXTS, 1, args);

    CHECK(unused >= 1 && unused <= query(PSM2_INFO_QUERY_NUM_CONTEXTS, 1, args));
    EQUAL(query(PSM2_INFO_QUERY_FEATURE_MASK, 0, NULL) & ~PSM2_INFO_QUERY_FEATURE_CUDA, 0);

    start_library();
    OK(psm2_ep_num_devunits(&counted));
    EQUAL(counted, units);
    OK(psm2_finalize());
}

/* The length is the last argument. */
static void check_names_something(psm2_info_query_t question, size_t count,
                                  psm2_info_query_arg_t *args)
{
    char name[64];

    memset(name, '#', sizeof(name));
    args[count - 1].length = 2;
    check_allow_errors();
    psm2_info_query(question, name, count, args);
    check_forbid_errors();
    EQUAL(name[2], '#');
    args[count - 1].length = sizeof(name);
    OK(psm2_info_query(question, name, count, args));
    CHECK(name[0] && memchr(name, 0, sizeof(name)));
}

static uint32_t transport_bits(struct rank *rank, int peer)
{
    psm2_info_query_arg_t args[] = { { .mq = rank->mq }, { .epaddr = rank->peers[peer] } };

    return query(PSM2_INFO_QUERY_CONFIG, COUNT(args), args) &
           (PSM2_INFO_QUERY_CONFIG_IPS | PSM2_INFO_QUERY_CONFIG_AMSH | PSM2_INFO_QUERY_CONFIG_SELF);
}

/* This also proves that the suite runs over the transport that it was asked to. */
CASE(query_names_the_transport, 2, 0)
{
    static const uint32_t bits[] = { [OVER_SELF] = PSM2_INFO_QUERY_CONFIG_SELF,
                                     [OVER_SHM] = PSM2_INFO_QUERY_CONFIG_AMSH,
                                     [OVER_NETWORK] = PSM2_INFO_QUERY_CONFIG_IPS };
    psm2_info_query_arg_t args[3] = { { .mq = rank->mq }, { .epaddr = rank->peers[!rank->index] } };

    EQUAL(transport_bits(rank, rank->index), PSM2_INFO_QUERY_CONFIG_SELF);
    EQUAL(transport_bits(rank, !rank->index), bits[settings.transport]);
    check_names_something(PSM2_INFO_QUERY_NETWORK_TYPE, 1, &args[2]);
    if (settings.transport != OVER_NETWORK)
        return;

    check_names_something(PSM2_INFO_QUERY_DEVICE_NAME, 3, args);
    CHECK(query(PSM2_INFO_QUERY_MTU, 2, args) >= 256);
    query(PSM2_INFO_QUERY_LINK_SPEED, 2, args);
    for (int size = PSM2_INFO_QUERY_THRESH_IPS_START; size <= PSM2_INFO_QUERY_THRESH_IPS_END;
         size++) {
        args[2].mstq = size;
        const uint32_t answer = query(PSM2_INFO_QUERY_THRESH, 3, args);

        if (size == PSM2_INFO_QUERY_THRESH_IPS_RNDV)
            EQUAL(answer, get_mq_option(rank->mq, PSM2_MQ_RNDV_HFI_SZ));
    }
}

CASE(bad_arguments_to_queries, 1, 0)
{
    psm2_info_query_arg_t args[] = { { .mq = rank->mq }, { .epaddr = NULL } };
    uint32_t answer;

    RETURNS(psm2_info_query(PSM2_INFO_QUERY_LAST, &answer, 0, NULL), PSM2_IQ_INVALID_QUERY);
    RETURNS(psm2_info_query((psm2_info_query_t)-1, &answer, 0, NULL), PSM2_IQ_INVALID_QUERY);
    REFUSES(psm2_info_query(PSM2_INFO_QUERY_NUM_UNITS, NULL, 0, NULL));
    REFUSES(psm2_info_query(PSM2_INFO_QUERY_UNIT_STATUS, &answer, 0, NULL));
    REFUSES(psm2_info_query(PSM2_INFO_QUERY_UNIT_STATUS, &answer, 1, NULL));
    REFUSES(psm2_info_query(PSM2_INFO_QUERY_CONFIG, &answer, 2, args));
}

static psm2_mq_stats_t read_stats(struct rank *rank)
{
    psm2_mq_stats_t stats;

    memset(&stats, 0xff, sizeof(stats));
    psm2_mq_get_stats(rank->mq, &stats);
    return stats;
}

CASE(stats_start_at_zero, 1, 0)
{
    const psm2_mq_stats_t stats = read_stats(rank);
    uint64_t counters[PSM2_MQ_NUM_STATS];

    memcpy(counters, &stats, sizeof(counters));
    for (int i = 0; i < COUNT(counters); i++)
        EQUAL(counters[i], 0);
}

/* Messages 0 and 1 find a receive, and 2, 3 and 4 wait for one. */
static const uint32_t counted_lengths[] = { 10, LARGE, 20, 300, LARGE };

static void check_sender_stats(struct rank *rank)
{
    barrier(rank);
    for (int i = 0; i < COUNT(counted_lengths); i++) {
        if (i % 2)
            finish_send(start_send(rank, 1, numbered(i, counted_lengths[i])));
        else
            send_blocking(rank, 1, numbered(i, counted_lengths[i]));
    }
    const psm2_mq_stats_t stats = read_stats(rank);

    EQUAL(stats.tx_num, 5);
    EQUAL(stats.tx_eager_num + stats.tx_rndv_num, 5);
    EQUAL(stats.tx_eager_bytes + stats.tx_rndv_bytes, 330 + 2 * LARGE);
    EQUAL(stats.tx_shm_num, settings.transport == OVER_SHM ? 5 : 0);
    if (settings.transport != OVER_SELF) {
        EQUAL(stats.tx_rndv_num, 2);
        EQUAL(stats.tx_eager_bytes, 330);
        EQUAL(stats.rx_user_num + stats.rx_sys_num, 0);
    }
}

static void check_receiver_stats(struct rank *rank)
{
    struct transfer *receives[COUNT(counted_lengths)];

    for (int i = 0; i < COUNT(receives); i++) {
        if (i == 2) {
            barrier(rank);
            await_message(rank, 0, numbered(4, LARGE));
        }
        receives[i] = post_for(rank, 0, numbered(i, counted_lengths[i]));
    }
    for (int i = 0; i < COUNT(receives); i++)
        finish_receive(rank, receives[i], 0, numbered(i, counted_lengths[i]));
    const psm2_mq_stats_t stats = read_stats(rank);

    EQUAL(stats.rx_user_num, 2);
    EQUAL(stats.rx_user_bytes, 10 + LARGE);
    EQUAL(stats.rx_sys_num, 3);
    EQUAL(stats.rx_sys_bytes, 320 + LARGE);
    EQUAL(stats.rx_shm_num, settings.transport == OVER_SHM ? 5 : 0);
}

CASE(stats_count_each_message_once, 2, 0)
{
    if (rank->index == 0)
        check_sender_stats(rank);
    else
        check_receiver_stats(rank);
}

CASE(stats_show_the_threshold_at_work, 2, APART)
{
    const uint32_t threshold = 20000;

    for (int i = 0; i < COUNT(thresholds); i++)
        OK(psm2_mq_setopt(rank->mq, thresholds[i], &threshold));
    for (uint32_t over = 0; over <= 1; over++) {
        if (rank->index == 1) {
            receive_blocking(rank, 0, numbered(over, threshold + over));
            continue;
        }
        send_blocking(rank, 1, numbered(over, threshold + over));
        EQUAL(read_stats(rank).tx_eager_num, 1);
        EQUAL(read_stats(rank).tx_rndv_num, over);
    }
}
