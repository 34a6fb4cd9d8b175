/* The device for ordinary networks.  Each link that PSM2_UDP_IFACE names is a rail, with a socket
 * that is bound to its address.  Without that setting there is one rail, whose socket takes packets
 * for all addresses if the host has more than one that is worth using.  All share one port. */
#pragma once

#include "base/config.h"
#include "hal/hal.h"

enum status udp_open(const struct config *config, struct hal *rails[HAL_MAX_RAILS], unsigned *count,
                     struct failure *why);

/* The IPv6 addresses that the @bits of an epid may stand for: those in the hosts file, or else
 * those under our own prefixes.  Returns how many. */
unsigned udp_guess_ipv6(struct hal *const *rails, unsigned rail_count, uint64_t bits,
                        struct hal_address addresses[HAL_MAX_ADDRESSES]);
