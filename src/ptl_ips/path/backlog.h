/* Headers that a device had no room for, and that go before any data once it has.  Without this, a
 * link that is kept full would answer no probe, and seem dead.
 *
 * Nothing wakes for them, since a device that is full of traffic has passes enough. */
#pragma once

#include "ptl_ips/path/path.h"

enum { BACKLOG_PACKETS = 32 };

struct backlog {
    unsigned count;
    struct backlog_packet {
        struct hal_header header;
        uint64_t route, added_at;
        uint8_t rail;
    } packets[BACKLOG_PACKETS];
};

/* If it is full, the header is lost. */
void backlog_add(struct backlog *backlog, const struct path_engine *engine, unsigned rail,
                 uint64_t route, const struct hal_header *header);

/* Sends what there is room for, and drops what has waited for long. */
void backlog_push(struct backlog *backlog, const struct path_engine *engine);
