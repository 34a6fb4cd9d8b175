/* Where a device can be reached, as endpoints tell each other. */
#pragma once

#include "base/compiler.h"
#include "base/random.h"

#include <string.h>

enum { HAL_MAX_ADDRESSES = 6 };

/* hal_address.link: the speed in units of 100 Mbit/s, or 0 if unknown; and whether the user has
 * hinted at this link. */
enum { LINK_LEAST_SPEED = 1, LINK_SPEED_MASK = 0x7fff, LINK_IS_HINTED = 0x8000 };

/* An address that fits a locator, as IPv4's and Omni-Path's do, has the form of a mapped one. */
struct hal_address {
    uint8_t ip[16];
    uint16_t port;
    uint16_t link;
};

static inline struct hal_address hal_address_of(uint64_t locator)
{
    return (struct hal_address){ { [10] = 0xff,
                                   0xff,
                                   locator >> 40 & 0xff,
                                   locator >> 32 & 0xff,
                                   locator >> 24 & 0xff,
                                   locator >> 16 & 0xff },
                                 (uint16_t)locator,
                                 0 };
}

static inline bool hal_address_is_mapped(const struct hal_address *address)
{
    return !memcmp(address->ip, hal_address_of(0).ip, 12);
}

/* The 32 bits that stand for its host.  Of an IPv6 address they are the low ones, mixed with a hash
 * of the prefix, so that whoever has the same prefix can undo that. */
static inline uint32_t hal_address_node(const struct hal_address *address)
{
    const uint8_t *ip = address->ip;
    uint32_t low = (uint32_t)ip[12] << 24 | ip[13] << 16 | ip[14] << 8 | ip[15], middle;
    uint64_t high;

    memcpy(&high, ip, sizeof(high));
    memcpy(&middle, ip + sizeof(high), sizeof(middle));
    return hal_address_is_mapped(address) ? low : low ^ (uint32_t)mix64(mix64(high) + middle);
}

/* Its 48 bits in an epid, which for a mapped address are its locator. */
static inline uint64_t hal_address_bits(const struct hal_address *address)
{
    return (uint64_t)hal_address_node(address) << 16 | address->port;
}
