/* Pulling: when the chunks of a transfer stop, the receiver reads the rest from the sender's
 * memory. */
#include "base/system.h"
#include "ptl_shm/link.h"

#include <errno.h>

enum {
    PULL_AFTER = 20 * MICROSECOND,
    PULL_BYTES = 256 * KIB,
};

static bool fetch_has_stalled(struct shm_link *link)
{
    uint64_t now = clock_now();

    if (!link->stalled_since)
        link->stalled_since = now;
    return now - link->stalled_since >= PULL_AFTER;
}

/* Whether the buffer of the first transfer has yet to return to the sender's user. */
static bool sender_holds_buffer(const struct shm_link *link)
{
    return !serial_before(link->fetched, load_acquire(&link->in->chunked)) &&
           !load_acquire(&link->in->closed);
}

/* The sender may finish the transfer at any moment, and its user then reuse the buffer.  So what
 * was read counts only if the sender still holds the buffer afterwards; otherwise chunks will
 * overwrite it. */
unsigned link_pull(struct shm_link *link)
{
    struct transfer *transfer = transfer_first(&link->fetching);

    if (!transfer)
        link->stalled_since = 0;
    if (!transfer || !transfer->remote_address || !link->process.pid || !fetch_has_stalled(link) ||
        !sender_holds_buffer(link) || !process_verify(&link->process))
        return 0;
    ssize_t got = process_read(&link->process, transfer_data(transfer, transfer->moved),
                               transfer->remote_address + transfer->moved,
                               MIN(transfer->wanted - transfer->moved, PULL_BYTES));

    atomic_thread_fence(memory_order_acquire);
    if (!sender_holds_buffer(link))
        return 0;
    if (got <= 0 && (errno == EFAULT || errno == ENOMEM)) {
        transfer->remote_address = 0; /* leave this transfer to chunks; later ones may be pulled */
        return 0;
    }
    if (got <= 0 || !link_peer_is_alive(link)) {
        link->process.pid = 0;
        return 0;
    }
    if (transfer->moved + got < transfer->wanted)
        store_release(&link->in->fetched, fetched_word(link->fetched, transfer->moved + got));
    link_advance_fetch(link, transfer, transfer->moved + got);
    link_set_doorbell(link);
    link_wake_peer(link);
    return 1;
}
