#include "network/silence.h"

#include "base/platform.h"
#include "ptl_ips/ips.h"

#include <errno.h>
#include <stdio.h>

#define OPEN_THE_FIREWALL "let UDP pass between the hosts (PSM2_UDP_PORT_RANGE fixes the ports)"
#define CHOOSE_THE_NETWORK "set PSM2_UDP_IFACE to a network that all hosts share"

static const char *explain_net_error(unsigned kind)
{
    switch (kind) {
    case NET_ERROR_NONE:
        return "nothing comes back: a firewall may be dropping our packets, so " OPEN_THE_FIREWALL
               "; or it is stopped; or this is the wrong network (see PSM2_UDP_IFACE)";
    case NET_ERROR_CLOSED_PORT:
        return "ICMP says that its port is unreachable: it is gone, or a firewall rejects our "
               "packets, so " OPEN_THE_FIREWALL;
    case NET_ERROR_NO_ADDRESS:
        return "it has only IPv4 addresses and we only IPv6, or the reverse, "
               "so " CHOOSE_THE_NETWORK;
    case NET_ERROR_SELECTIVE:
        return "it answers probes, but our other packets never reach it: a firewall or a faulty "
               "device on the way drops them by their size or content";
    case NET_ERROR_PROHIBITED:
        return "ICMP says that our packets are administratively prohibited: a firewall rejects "
               "them, so " OPEN_THE_FIREWALL;
    case NET_ERROR_OTHER_KEY:
        return "it seems to refuse our key: give both the same secret in PSM2_KEY_FILE, and the "
               "same job key";
    case NET_ERROR_UNREACHABLE:
    case EHOSTUNREACH:
        return "its host is unreachable (EHOSTUNREACH): it is down, a firewall rejects our "
               "packets, "
               "or this is the wrong network, so " CHOOSE_THE_NETWORK;
    case ENETUNREACH:
        return "the kernel says \"Network is unreachable\" (ENETUNREACH): check this host's routes "
               "and firewall, or " CHOOSE_THE_NETWORK;
    case EPERM:
        return "the kernel says \"Operation not permitted\" (EPERM): a firewall on this host "
               "forbids our packets, so " OPEN_THE_FIREWALL;
    default:
        return NULL;
    }
}

enum silence network_classify_silence(const struct peer *peer)
{
    struct net_error error = ips_net_error(peer);

    if (error.kind == NET_ERROR_CLOSED_PORT && error.is_believed)
        return SILENCE_CLOSED_PORT;
    return error.kind ? SILENCE_EXPLAINED : SILENCE_UNEXPLAINED;
}

void network_explain_silence(const struct peer *peer, char text[SILENCE_TEXT_MAX])
{
    struct net_error error = ips_net_error(peer);
    const char *known = explain_net_error(error.kind);
    uint32_t address = error.address;
    char meaning[128];

    if (epid_kind(peer->epid) == EPID_GEN1 && error.kind != NET_ERROR_OTHER_KEY)
        known = "nothing comes back: it is stopped or gone, its link is down, or its PSM2_PKEY or "
                "HFI_SL differs";
    if (epid_kind(peer->epid) == EPID_UDP6 && peer->state != PEER_UP &&
        error.kind != NET_ERROR_NO_ADDRESS && error.kind != NET_ERROR_PROHIBITED &&
        error.kind != EPERM)
        known =
            "it does not answer at the IPv6 address that we take it to have; through PSM2, hosts "
            "must differ only in the last 32 bits of that, or else be listed in /etc/hosts (the "
            "libfabric provider takes any address); or a firewall is in the way";
    if (known)
        snprintf(text, SILENCE_TEXT_MAX, "%s", known);
    else if (error.kind == NET_ERROR_TRANSLATED)
        snprintf(
            text, SILENCE_TEXT_MAX,
            "packets arrive from another address, %u.%u.%u.%u: a firewall or router translates "
            "them (NAT), which cannot work, so " CHOOSE_THE_NETWORK " without that",
            address >> 24, address >> 16 & 0xff, address >> 8 & 0xff, address & 0xff);
    else
        snprintf(
            text, SILENCE_TEXT_MAX,
            "the kernel says \"%s\": check this host's routes and firewall, or " CHOOSE_THE_NETWORK,
            errno_text(error.kind, meaning, sizeof(meaning)));
}
