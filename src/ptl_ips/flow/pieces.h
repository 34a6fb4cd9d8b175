/* Packets in pieces.  A send keeps the packet size that it began with, since its PSNs are taken. If
 * the path narrows meanwhile, each of its packets goes as several, header and all, and the receiver
 * puts them together. */
#pragma once

#include "hal/hal.h"

enum { ASSEMBLIES = 16 };

struct flow;

/* The packets of which some pieces have come, to any flow.  The oldest gives way. */
struct assemblies {
    struct assembly *slots[ASSEMBLIES];
    unsigned next;
};

void assemblies_fini(struct assemblies *assemblies);

/* False if the device had no room for the first piece.  Others that find none count as lost. */
bool pieces_send(struct flow *flow, const struct hal_header *header, const uint8_t *payload,
                 uint32_t length);

/* Takes a piece.  If it was the last, this sets @whole, and returns memory to free after that. */
void *pieces_receive(struct flow *flow, const struct hal_packet *piece, struct hal_packet *whole);
