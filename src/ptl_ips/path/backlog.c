#include "ptl_ips/path/backlog.h"

#define LONGEST_WAIT (100 * MILLISECOND)

void backlog_add(struct backlog *backlog, const struct path_engine *engine, unsigned rail,
                 uint64_t route, const struct hal_header *header)
{
    if (backlog->count < BACKLOG_PACKETS)
        backlog->packets[backlog->count++] =
            (struct backlog_packet){ *header, route, engine->now, rail };
}

NOINLINE void backlog_push(struct backlog *backlog, const struct path_engine *engine)
{
    unsigned kept = 0, full_rails = 0;

    for (unsigned i = 0; i < backlog->count; i++) {
        const struct backlog_packet *packet = &backlog->packets[i];
        struct hal *hal = engine->rails[packet->rail];

        if (engine->now > packet->added_at + LONGEST_WAIT || rail_is_dead(engine, packet->rail))
            continue;
        if (full_rails >> packet->rail & 1 ||
            !hal->ops->send(hal, packet->route, &packet->header, NULL, 0)) {
            full_rails |= 1U << packet->rail;
            backlog->packets[kept++] = *packet;
        }
    }
    backlog->count = kept;
}
