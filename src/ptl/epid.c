#include "ptl/epid.h"

#include <inttypes.h>
#include <stdio.h>

const char *epid_describe(epid_t epid, char text[EPID_TEXT_MAX])
{
    uint32_t node = epid_node(epid);
    unsigned port = epid_port(epid);

    if (epid_kind(epid) == EPID_UDP)
        snprintf(text, EPID_TEXT_MAX, "udp %u.%u.%u.%u:%u", node >> 24, node >> 16 & 0xff,
                 node >> 8 & 0xff, node & 0xff, port);
    else if (epid_kind(epid) == EPID_UDP6)
        snprintf(text, EPID_TEXT_MAX, "udp IPv6 host %08x port %u", node, port);
    else if (epid_kind(epid) == EPID_GEN1)
        snprintf(text, EPID_TEXT_MAX, "Omni-Path LID %u context %#x", node, port);
    else
        snprintf(text, EPID_TEXT_MAX, "epid %#" PRIx64 " (no network)", epid);
    return text;
}
