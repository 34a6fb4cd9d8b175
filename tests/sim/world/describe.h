/* Packets in words.
 *
 *   a EAGER/1 7!       node a sent PSN 7 of flow 1, and asked for an acknowledgement
 *   b NAK 2 buffered 3-5  b waits for PSN 2 of flow 0, and has 3, 4 and 5
 *   a EXPECTED t0.3    an expected packet: number 3 of its generation, on TID flow 0
 *   b RESUME 3         b wants a region from its packet 3 on
 *
 * PSNs count from a connection's first. */
#pragma once

#include "world/world.h"

struct text {
    char *end; /* of what has been written */
    char *limit;
};

/* What does not fit is left out. */
PRINTF_LIKE(2, 3) void text_add(struct text *text, const char *format, ...);

void describe_packet(struct text *text, const struct packet *packet);
