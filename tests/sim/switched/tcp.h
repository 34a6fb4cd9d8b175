/* An endless TCP-like flow between two hosts of a switch.  Its sender learns exactly which segments
 * were lost, as soon as a later one is acknowledged, so reordering does not mislead it.  It does
 * not pace, takes no part in ECN, and has no limit from socket buffers. */
#pragma once

#include "switched/fabric.h"

struct tcp;

/* Starts at once, from an adapter of its own. */
struct tcp *tcp_open(struct fabric *fabric, uint32_t from, uint32_t to, uint32_t adapter_mbit);
void tcp_close(struct tcp *tcp);

/* The payload bytes that have arrived. */
uint64_t tcp_delivered(const struct tcp *tcp);
