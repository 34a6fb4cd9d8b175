/* Messages between random nodes at random times, sent whether or not earlier ones have come.  Their
 * lengths are log-uniform from 8 bytes to 1 MiB: two in five are short, and the longest tenth have
 * two thirds of the bytes. */
#pragma once

#include "switched/bed.h"
#include "switched/samples.h"

/* Offers each port @load of its rate, headers included, for @duration.  Returns the slowdown of
 * each message of up to 1 KiB: its latency over that on the idle network.  Returns none if any
 * message is stuck; the bed must not run after that. */
struct samples mix_run(struct bed *bed, double load, uint64_t duration);
