/* Opening and closing a context, and what it tells the engine of itself. */
#include "base/system.h"
#include "hal_gen1/advice.h"
#include "hal_gen1/queue.h"

#include <stdio.h>
#include <stdlib.h>

enum { MIN_MTU = 256, MAX_MTU = 10240, MIN_CREDITS = 16, MAX_CREDITS = 1024, FLOW_PACKETS = 128 };

#define MIN_TIMEOUT (4 * MILLISECOND)
#define DRAIN_TIME (200 * MILLISECOND)

/* Credits, SDMA completions and events wake no sleeper. */
#define SLEEP_WHILE_SENDING (50 * MICROSECOND)
#define SLEEP_WITHOUT_LINK (5 * MILLISECOND)
#define SLEEP_AMONG_SHARERS (10 * MILLISECOND)
#define SLEEP_WHILE_IDLE (100 * MILLISECOND)

static uint64_t prepare_sleep(struct hal *hal)
{
    struct gen1 *gen1 = gen1_of(hal);
    bool is_sending = gen1->pio.refused || hal->issued != hal->released;

    gen1_flush_stores();
    gen1->pio.refused = false;
    if (gen1->sharers) {
        if (!gen1_relay_prepare_sleep(gen1))
            return 0;
    } else {
        gen1_queue_give_back_all(gen1);
        if (gen1_queue_has_packet(&gen1->queue))
            return 0;
    }
    if (gen1->watch.events & HAL_EVENT_DEAD)
        return SLEEP_WHILE_IDLE; /* other rails may go on for long */
    if (!gen1_link_is_up(gen1))
        return SLEEP_WITHOUT_LINK;
    if (is_sending || hal->needs_service)
        return SLEEP_WHILE_SENDING;
    return gen1->sharers ? SLEEP_AMONG_SHARERS : SLEEP_WHILE_IDLE;
}

static bool has_unsent_packets(struct gen1 *gen1, uint64_t written)
{
    gen1_sdma_reap(gen1);
    if (gen1->hal.issued != gen1->hal.released)
        return true;
    if (written & COUNT_CLOSED || gen1->pio.bypassed || gen1_is_halted(gen1) ||
        load_relaxed(gen1->events) & HFI1_EVENT_FROZEN)
        return false;
    gen1_driver_call(&gen1->driver, HFI1_IOCTL_CREDIT_UPD, NULL);
    uint32_t ahead = (written - load_acquire(gen1->pio.credit_word)) & CREDIT_COUNT;

    return ahead && ahead <= gen1->pio.blocks;
}

/* Closing discards what the adapter has not sent, such as a peer's last acknowledgement. */
static void drain_adapter(struct gen1 *gen1)
{
    uint64_t written = gen1_pio_written(gen1), deadline = clock_now() + DRAIN_TIME;

    gen1_flush_stores();
    while (has_unsent_packets(gen1, written) && clock_now() < deadline)
        fd_wait(NULL, 0, SLEEP_WHILE_SENDING);
}

static void close_context(struct hal *hal)
{
    struct gen1 *gen1 = gen1_of(hal);

    drain_adapter(gen1);
    if (gen1->watch.stalls)
        log_warning("%s reported %u stalls in sending, and its context was reset %u times",
                    hal->name, gen1->watch.stalls, gen1->watch.resets);
    gen1_leave(gen1);
    gen1_driver_close(&gen1->driver);
    gen1_sdma_fini(gen1);
    gen1_tids_fini(gen1);
    free(gen1);
}

static enum status read_port(struct gen1 *gen1, uint16_t partition_key, struct failure *why)
{
    if (!gen1_read_port(&gen1->unit, &gen1->port))
        return fail(why, STATUS_NO_NETWORK, "the link of %s has just gone down", gen1->hal.name);
    if (gen1->service_level >= SERVICE_LEVELS ||
        gen1->port.levels[gen1->service_level].mtu < MIN_MTU)
        return fail(why, STATUS_INVALID,
                    "service level %u carries no data on %s: set HFI_SL to one that the fabric "
                    "manager has configured",
                    gen1->service_level, gen1->hal.name);
    if (!gen1_offers_partition(&gen1->unit, partition_key))
        return fail(why, STATUS_DEVICE_FAILED,
                    "%s is not in partition 0x%04x: set PSM2_PKEY to a key in %s/ports/1/pkeys, "
                    "other than 0x7fff and 0xffff",
                    gen1->hal.name, partition_key, gen1->unit.directory);
    return STATUS_OK;
}

static enum status check_sizes(const struct gen1 *gen1, struct failure *why)
{
    const struct hfi1_ctxt_info *info = &gen1->driver.info;

    if (info->rcvhdrq_entsize < BLOCK || !info->rcvhdrq_cnt || info->rcvhdrq_cnt % 32)
        return fail(why, STATUS_DEVICE_FAILED,
                    "%s has a header queue of %u entries of %u bytes: leave the driver's "
                    "rcvhdrcnt and hdrq_entsize at their defaults",
                    gen1->hal.name, info->rcvhdrq_cnt, info->rcvhdrq_entsize);
    if (info->credits < MIN_CREDITS || info->credits > MAX_CREDITS || info->egrtids < 2 ||
        info->rcvegr_size < HAL_PAGE || info->egrtids * info->rcvegr_size < 4 * HAL_PAGE)
        return fail(why, STATUS_DEVICE_FAILED,
                    "%s gives a context %u send blocks and %u eager buffers of %u bytes: leave the "
                    "driver's num_user_contexts and eager_buffer_size at their defaults",
                    gen1->hal.name, info->credits, info->egrtids, info->rcvegr_size);
    return STATUS_OK;
}

static enum status open_driver(struct gen1 *gen1, const struct gen1_allocation *allocation,
                               struct failure *why)
{
    enum status error = gen1_driver_open(&gen1->driver, &gen1->unit, allocation, why);

    if (!error)
        error = check_sizes(gen1, why);
    /* UDP would not help a process that is out of memory or descriptors. */
    if (error && error != STATUS_NO_MEMORY && error != STATUS_NO_RESOURCES)
        gen1_advise_udp(&gen1->unit, why);
    return error;
}

static uint32_t whole_blocks(uint32_t bytes)
{
    return bytes / BLOCK * BLOCK;
}

static void set_send_caps(struct gen1 *gen1, const struct config *config)
{
    struct hal_caps *caps = &gen1->hal.caps;
    uint32_t mtu = MIN(gen1->port.levels[gen1->service_level].mtu, MAX_MTU);
    uint32_t pio_payload = (gen1->pio.blocks / 2 - 1) * BLOCK;

    mtu = MIN(mtu, gen1->queue.eager_size);
    if (gen1->sharers)
        mtu = MIN(mtu, gen1_relay_mtu(gen1));
    caps->has_dma = config->sdma != SDMA_NEVER && gen1->sdma.completions;
    caps->dma_threshold = config->sdma == SDMA_ALWAYS ? 0 : config->sdma_threshold;
    /* By PIO a burst must fit half the ring, with a header for every MIN_MTU bytes. */
    caps->burst =
        caps->has_dma ? REGION_BYTES : whole_blocks(pio_payload * MIN_MTU / (MIN_MTU + BLOCK));
    caps->mtu = whole_blocks(MIN(mtu, caps->burst));
    caps->short_mtu = MIN(caps->mtu, pio_payload);
}

static void set_receive_caps(struct gen1 *gen1, const struct config *config)
{
    const struct gen1_driver *driver = &gen1->driver;
    struct hal_caps *caps = &gen1->hal.caps;
    uint32_t sharers = MAX(gen1->sharers, 1), packets = driver->info.rcvhdrq_cnt;
    /* One buffer stays empty, and one is kept for the latest payload. */
    uint32_t buffers = MAX(gen1->queue.eager_count - 2, 1), per_buffer = 1;

    if (gen1_driver_has(driver, HFI1_CAP_MULTI_PKT_EGR))
        per_buffer = gen1->queue.eager_size / caps->mtu;
    else
        packets = MIN(packets, buffers);
    caps->queue_bytes = MAX(buffers * per_buffer / sharers, 1) * caps->mtu;
    if (gen1->sharers)
        caps->queue_bytes = MIN(caps->queue_bytes, gen1->relay.ring_wrap);
    caps->queue_packets = MIN(MAX(packets / 2 / sharers, 4), FLOW_PACKETS);
    caps->first_window = 64 * caps->mtu; /* the fabric loses nothing to congestion */
    caps->grant_size = REGION_BYTES;
    /* Without HDRSUPP no generation is checked, and a late packet could land in another region. */
    caps->has_regions =
        config->tids && gen1->tids.entries && gen1_driver_has(driver, HFI1_CAP_HDRSUPP);
}

static void set_ops(struct gen1 *gen1)
{
    gen1->ops = (struct hal_ops){
        .close = close_context,
        .route = gen1_route,
        .is_from = gen1_is_from,
        .send = gen1_send,
        .send_bulk = gen1_send_bulk,
        .receive = gen1->queue.tail ? gen1_receive_by_tail : gen1_receive_by_sequence,
        .service = gen1_service,
        .prepare_sleep = prepare_sleep,
    };
    if (gen1->sharers)
        gen1->ops.receive = gen1_relay_receive;
    gen1_region_ops(&gen1->ops);
    gen1->hal.ops = &gen1->ops;
}

static void describe_context(struct gen1 *gen1)
{
    char sharing[32] = "";

    if (gen1->sharers)
        snprintf(sharing, sizeof(sharing), ".%u, shared by %u", gen1->subcontext, gen1->sharers);
    snprintf(gen1->hal.description, sizeof(gen1->hal.description),
             "Omni-Path hfi1_%u, LID 0x%x, context %u%s", gen1->unit.number, gen1->port.lid,
             gen1->driver.info.ctxt, sharing);
}

static enum status start_context(struct gen1 *gen1, const struct config *config,
                                 uint16_t partition_key, struct failure *why)
{
    gen1->subcontext = gen1->driver.info.subctxt;
    gen1->events = gen1_mapping(gen1, MAPPING_EVENTS);
    gen1->registers = gen1_mapping(gen1, MAPPING_REGISTERS);
    gen1->hal.fd = gen1->driver.fd;
    gen1->hal.locator = gen1_locator(gen1);
    gen1->hal.caps = (struct hal_caps){
        .granule = BLOCK,
        .psn_bits = gen1_driver_has(&gen1->driver, HFI1_CAP_EXTENDED_PSN) ? 31 : 24,
        .min_timeout = MIN_TIMEOUT,
        .timer_scale = 1,
        .link_gbps = gen1->port.gbps,
    };
    gen1_flows_init(gen1, config->suppress_headers);
    enum status error = gen1_join(gen1, why);

    if (error)
        return error;
    gen1_stamp_init(gen1, partition_key);
    gen1_pio_init(gen1, config->pio_width);
    gen1_sdma_init(gen1);
    gen1_queue_init(gen1);
    if (gen1->sharers)
        gen1_relay_init(gen1);
    gen1_tids_init(gen1, config->tid_cache);
    set_send_caps(gen1, config);
    set_receive_caps(gen1, config);
    set_ops(gen1);
    describe_context(gen1);
    return STATUS_OK;
}

enum status gen1_open_context(const struct config *config, const struct gen1_unit *unit,
                              const struct gen1_allocation *allocation, struct hal **hal,
                              struct failure *why)
{
    struct gen1 *gen1 = calloc(1, sizeof(*gen1));

    if (!gen1)
        return fail(why, STATUS_NO_MEMORY, "out of memory");
    gen1->driver.fd = -1;
    gen1->unit = *unit;
    gen1->sharers = allocation->sharers;
    gen1->service_level = config->service_level == CONFIG_UNSET ? 0 : config->service_level;
    gen1->path_policy = config->path_policy;
    snprintf(gen1->hal.name, sizeof(gen1->hal.name), "hfi1_%u", unit->number);
    enum status error = read_port(gen1, allocation->partition_key, why);

    if (!error)
        error = open_driver(gen1, allocation, why);
    if (!error)
        error = start_context(gen1, config, allocation->partition_key, why);
    if (error) {
        gen1_driver_close(&gen1->driver);
        free(gen1);
        return error;
    }
    *hal = &gen1->hal;
    return STATUS_OK;
}
