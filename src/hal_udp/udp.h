/* The device for any IPv4 network: each packet is a UDP datagram, header first. */
#pragma once

#include "base/config.h"
#include "hal/hal.h"

enum status udp_open(const struct config *config, struct hal **hal, struct failure *why);
