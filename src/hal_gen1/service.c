/* Periodic checks of what raises no interrupt: the driver's events, the port, the PIO ring. */
#include "hal_gen1/queue.h"

enum {
    PORT_EVENTS = HFI1_EVENT_LINKDOWN | HFI1_EVENT_LID_CHANGE | HFI1_EVENT_LMC_CHANGE |
                  HFI1_EVENT_SL2VL_CHANGE,
};

#define PORT_READ_INTERVAL (10 * MILLISECOND)
#define PORT_CHECK_INTERVAL SECOND
#define LEVEL_TIMEOUT (10 * SECOND)
#define LONG_OUTAGE (70 * SECOND)
#define CREDIT_TIMEOUT (20 * MILLISECOND)
#define STALL_TIME (2 * SECOND)
#define STALL_REPORT_INTERVAL (20 * SECOND)

static void check_status(struct gen1 *gen1, uint64_t now)
{
    const volatile struct hfi1_status *status = gen1_mapping(gen1, MAPPING_STATUS);
    struct gen1_watch *watch = &gen1->watch;
    uint64_t device = status->dev;

    if (device & HFI1_STATUS_HWERROR || !(device & HFI1_STATUS_CHIP_PRESENT))
        gen1_give_up(gen1, "the driver reports status 0x%lx \"%.200s\"", (unsigned long)device,
                     (const char *)status->freezemsg);
    if (gen1_link_is_up(gen1)) {
        watch->down_since = 0;
        return;
    }
    /* Without a link no sharer answers and no service level is set up: restart both timeouts. */
    if (gen1->freeze.asked_at)
        gen1->freeze.asked_at = now;
    watch->level_lost_at = 0;
    if (!watch->down_since) {
        watch->down_since = now;
        watch->port_is_stale = true;
    } else if (now - watch->down_since > LONG_OUTAGE) {
        log_warning("the link of %s is still down: check the cable and the fabric manager",
                    gen1->hal.name);
        watch->down_since = now;
    }
}

/* The fabric manager sets the tables one by one, so a level may be unusable for a moment. */
static bool carries_our_level(struct gen1 *gen1, const struct gen1_port *port, uint64_t now)
{
    struct gen1_watch *watch = &gen1->watch;

    if (port->levels[gen1->service_level].mtu >= gen1->hal.caps.mtu) {
        watch->level_lost_at = 0;
        return true;
    }
    if (!watch->level_lost_at)
        watch->level_lost_at = now;
    else if (now - watch->level_lost_at > LEVEL_TIMEOUT)
        gen1_give_up(gen1, "service level %u no longer carries packets of %u bytes",
                     gen1->service_level, gen1->hal.caps.mtu);
    return false;
}

static void reload_port(struct gen1 *gen1, uint64_t now)
{
    struct gen1_port port;

    if (!gen1_read_port(&gen1->unit, &port) || !carries_our_level(gen1, &port, now))
        return;
    if (port.lid != gen1->port.lid || port.lmc != gen1->port.lmc)
        log_warning("the LID and LMC of %s changed from 0x%x and %u to 0x%x and %u; peers still "
                    "use the old ones",
                    gen1->hal.name, gen1->port.lid, gen1->port.lmc, port.lid, port.lmc);
    gen1->port = port;
    gen1_stamp_channels(gen1);
    gen1->watch.port_is_stale = false;
    gen1->watch.events |= HAL_EVENT_ROUTES | HAL_EVENT_RESET;
}

/* Events do not suffice: Linux raises none for the tables, and those for the LID and the LMC before
 * it changes them. */
static void check_port(struct gen1 *gen1, uint64_t now)
{
    struct gen1_watch *watch = &gen1->watch;

    if (watch->port_is_stale || !gen1_link_is_up(gen1) || now < watch->next_port_check)
        return;
    watch->next_port_check = now + PORT_CHECK_INTERVAL;
    watch->port_is_stale =
        gen1_port_differs(&gen1->unit, &gen1->port, watch->levels_used | 1U << gen1->service_level);
}

/* The port is read after the acknowledgement, so that no change goes unseen. */
static void follow_port(struct gen1 *gen1, uint64_t now)
{
    struct gen1_watch *watch = &gen1->watch;
    unsigned long events =
        load_acquire(gen1->events) & ~(HFI1_EVENT_FROZEN | HFI1_EVENT_TID_MMU_NOTIFY);

    if (events)
        gen1_driver_call(&gen1->driver, HFI1_IOCTL_ACK_EVENT, &events);
    if (events & PORT_EVENTS)
        watch->port_is_stale = true;
    check_port(gen1, now);
    if (watch->port_is_stale && gen1_link_is_up(gen1) && now >= watch->next_port_read) {
        watch->next_port_read = now + PORT_READ_INTERVAL;
        reload_port(gen1, now);
    }
}

/* How long the ring has held blocks without freeing one, although it was asked for its credits. */
static uint64_t time_stuck(struct gen1 *gen1, uint64_t now)
{
    struct gen1_watch *watch = &gen1->watch;
    uint32_t freed = load_acquire(gen1->pio.credit_word) & CREDIT_COUNT;
    uint64_t written = gen1_pio_written(gen1);
    bool is_empty = (written & (COUNT_CLOSED | CREDIT_COUNT)) == freed;

    if (is_empty && written && !gen1_is_halted(gen1))
        watch->halts_in_a_row = 0;
    if (is_empty || freed != watch->freed || !watch->moved_at || !gen1_link_is_up(gen1)) {
        watch->freed = freed;
        watch->moved_at = watch->asked_at = now;
        watch->stuck_since = 0;
    } else if (now - watch->asked_at >= CREDIT_TIMEOUT) {
        if (!watch->stuck_since && watch->asked_at != watch->moved_at)
            watch->stuck_since = now;
        watch->asked_at = now;
        gen1_flush_stores();
        gen1_driver_call(&gen1->driver, HFI1_IOCTL_CREDIT_UPD, NULL);
    }
    return watch->stuck_since ? now - watch->stuck_since + 1 : 0;
}

static bool a_sharer_blocks_the_ring(struct gen1 *gen1)
{
    return gen1->sharers &&
           (!gen1_pio_writers_are_idle(gen1) || atomic_load(&gen1->shared->writer_died) ||
            gen1_pio_written(gen1) & COUNT_CLOSED);
}

static void bypass_ring(struct gen1 *gen1)
{
    if (gen1->sdma.completions) {
        gen1->pio.bypassed = true;
        gen1->watch.events |= HAL_EVENT_RESET;
    } else if (atomic_load(&gen1->shared->writer_died)) {
        gen1_give_up(gen1, "a process on the same context died while sending, and SDMA is off");
    }
}

static void report_stall(struct gen1 *gen1, uint64_t stuck)
{
    const struct gen1_unit *unit = &gen1->unit;

    gen1->watch.stalls++;
    log_warning("%s has sent nothing for %u s; its port counts %ld waits to transmit, %ld discards "
                "and %ld link losses (-1 is unknown)",
                gen1->hal.name, (unsigned)(stuck / SECOND),
                gen1_read_number(unit, "ports/1/counters/port_xmit_wait"),
                gen1_read_number(unit, "ports/1/counters/port_xmit_discards"),
                gen1_read_number(unit, "ports/1/counters/link_downed"));
}

/* Returns whether to try a reset: the cause may be a freeze that outlasted the tries. */
static bool watch_ring(struct gen1 *gen1, uint64_t now)
{
    uint64_t stuck = time_stuck(gen1, now);

    if (!stuck)
        gen1->pio.bypassed = false;
    else if (!gen1->pio.bypassed && a_sharer_blocks_the_ring(gen1))
        bypass_ring(gen1);
    if (stuck < STALL_TIME || gen1->pio.bypassed || now < gen1->watch.next_report)
        return false;
    gen1->watch.next_report = now + STALL_REPORT_INTERVAL;
    report_stall(gen1, stuck);
    return true;
}

static void notice_resets(struct gen1 *gen1)
{
    uint32_t resets = atomic_load(&gen1->shared->resets);

    if (resets == gen1->watch.resets)
        return;
    gen1->watch.resets = resets;
    gen1->watch.moved_at = 0;
    gen1_queue_follow_tail(gen1);
    gen1_flows_restore(gen1);
    gen1_sdma_reap(gen1);
    gen1->watch.events |= HAL_EVENT_RESET;
}

unsigned gen1_service(struct hal *hal, uint64_t now)
{
    struct gen1 *gen1 = gen1_of(hal);
    struct gen1_watch *watch = &gen1->watch;
    bool owes_reset = false;

    if (!(watch->events & HAL_EVENT_DEAD))
        check_status(gen1, now);
    if (!(watch->events & HAL_EVENT_DEAD)) {
        gen1_tids_heed_invalidations(gen1);
        follow_port(gen1, now);
        owes_reset = gen1_recover(gen1, now, watch_ring(gen1, now));
        notice_resets(gen1);
        gen1_queue_try_sequence(gen1);
    }
    unsigned events = watch->events;

    watch->events &= HAL_EVENT_DEAD;
    hal->needs_service = owes_reset && !(events & HAL_EVENT_DEAD);
    return events;
}
