/* What the parts of the UDP device share. */
#pragma once

#include "base/map.h"
#include "base/platform.h"
#include "hal_udp/dialogue.h"
#include "hal_udp/interface.h"
#include "hal_udp/udp.h"

#include <netinet/in.h>
#include <sys/socket.h>

enum {
    UDP_BUFFERS = 8,
    UDP_BUFFER_BYTES = 64 * KIB,
    UDP_MAX_DATAGRAM = 65487,
    UDP_MAX_BOUNCES = 16,
    UDP_MAX_PACKETS = 64, /* that one udp_receive() returns */
    UDP_ALIGN = 8, /* datagrams are padded to this, so that GRO leaves every header aligned */
};

struct bounce {
    struct hal_header header;
    uint8_t net_error; /* enum hal_net_error */
};

struct udp {
    struct hal hal;
    int family; /* of the socket; one of AF_INET6 with several addresses takes IPv4 too */
    bool has_gso, wants_gro;
    uint8_t gso_pause;  /* batches to send without it, since a device has refused it */
    bool errors_queued; /* the socket's error queue may hold something */
    struct dialogue dialogue;

    /* The last recvmmsg(), and how far udp_receive() has returned its packets. */
    unsigned filled, next;
    uint32_t offset;
    struct mmsghdr messages[UDP_BUFFERS];
    struct iovec parts[UDP_BUFFERS];
    union socket_address sources[UDP_BUFFERS];
    alignas(struct cmsghdr) char controls[UDP_BUFFERS][2 * CMSG_SPACE(sizeof(int)) +
                                                       CMSG_SPACE(sizeof(struct timespec))];
    struct hal_header expanded[UDP_MAX_PACKETS]; /* for the packets that had short headers */
    uint8_t *buffers;                            /* UDP_BUFFERS of them, and then `outgoing` */
    uint8_t *outgoing;

    /* Bounces are reported after the datagrams that were in the socket when they were read,
     * because a peer sent those before it closed its port. */
    unsigned bounce_count;
    int64_t backlog;       /* the most of those datagrams left, in bytes as the kernel charges */
    uint32_t socket_bytes; /* the size of the receive buffer */
    uint32_t asked_bytes;  /* for each of a socket's buffers */
    struct bounce bounces[UDP_MAX_BOUNCES];
    struct bounce refusal, reported_refusal; /* the last packet that this host would not send */

    struct interface own[HAL_MAX_ADDRESSES]; /* one for each of hal.addresses */
    struct hal_address addresses[HAL_MAX_ADDRESSES];
    struct udp_host **hosts; /* see route.c */
    struct map hosts_by_key;
};

#define LOCATOR_IPV6 (UINT64_C(1) << 48)
/* From udp_source(); with IPv6, it indexes `sources`. */
#define LOCATOR_PASSING (UINT64_C(1) << 49)

enum { ROUTE_SOURCE_SHIFT = 52, UDP_GRANULE = 16, UDP_LARGEST_MTU = 9000, UDP_LEAST_PAYLOAD = 256 };

static inline struct udp *udp_of(struct hal *hal)
{
    return container_of(hal, struct udp, hal);
}

static inline uint32_t udp_overhead_for(const struct hal_address *address)
{
    return HAL_IPV4_OVERHEAD + (hal_address_is_mapped(address) ? 0 : 20);
}

/* 0 if @mtu is too small. */
static inline uint32_t udp_payload_for(uint32_t mtu, const struct hal_address *address)
{
    uint32_t overhead = udp_overhead_for(address);

    return mtu < overhead + UDP_LEAST_PAYLOAD
               ? 0
               : (MIN(mtu, UDP_LARGEST_MTU) - overhead) / UDP_GRANULE * UDP_GRANULE;
}

/* options.c */
bool udp_set_option(int fd, int level, int name, int value);

/* An unbound socket with the device's buffer sizes and IP options; or -1, with errno set. */
int udp_open_socket(const struct udp *udp);

/* For arrival times and GRO.  The socket must then be read with control messages. */
void udp_ask_for_notes(const struct udp *udp, int fd);

/* route.c */
void udp_hosts_fini(struct udp *udp);
uint64_t udp_locate(struct hal *hal, const struct hal_address *address, struct hal_link *link);
uint64_t udp_source(struct hal *hal, const struct hal_packet *packet);
uint64_t udp_route(struct hal *hal, uint64_t locator, unsigned service_level, unsigned path);
struct hal_address udp_destination(const struct udp *udp, uint64_t route);

/* send.c */
bool udp_send(struct hal *hal, uint64_t route, const struct hal_header *header, const void *payload,
              uint32_t length);
bool udp_send_bulk(struct hal *hal, uint64_t route, const struct hal_bulk *bulk);
bool udp_send_in_place(struct hal *hal, uint64_t route, const struct hal_bulk *bulk,
                       uint8_t *packets);

/* receive.c */
void udp_prepare_buffers(struct udp *udp, unsigned count);
unsigned udp_receive(struct hal *hal, struct hal_packet *packets, unsigned max);
uint64_t udp_prepare_sleep(struct hal *hal);
