/* What the parts of the UDP device share. */
#pragma once

#include "base/platform.h"
#include "hal_udp/udp.h"

#include <netinet/in.h>
#include <sys/socket.h>

enum {
    UDP_BUFFERS = 8,
    UDP_BUFFER_BYTES = 64 * KIB,
    UDP_MAX_BOUNCES = 16,
    UDP_ALIGN = 8, /* datagrams are padded to this, so that GRO leaves every header aligned */
};

struct bounce {
    struct hal_header header;
    uint8_t net_error; /* enum hal_net_error */
};

struct udp {
    struct hal hal;
    bool has_gso;
    uint8_t gso_pause;  /* batches to send without it, since a device has refused it */
    bool errors_queued; /* the socket's error queue may hold something */

    /* The last recvmmsg(), and how far udp_receive() has returned its packets. */
    unsigned filled, next;
    uint32_t offset;
    struct mmsghdr messages[UDP_BUFFERS];
    struct iovec parts[UDP_BUFFERS];
    struct sockaddr_in sources[UDP_BUFFERS];
    alignas(struct cmsghdr) char controls[UDP_BUFFERS][2 * CMSG_SPACE(sizeof(int)) +
                                                       CMSG_SPACE(sizeof(struct timespec))];
    uint8_t *buffers; /* UDP_BUFFERS of them, and then `outgoing` */
    uint8_t *outgoing;

    /* Bounces are reported after the datagrams that were in the socket when they were read,
     * because a peer sent those before it closed its port. */
    unsigned bounce_count;
    int64_t backlog;       /* the most of those datagrams left, in bytes as the kernel charges */
    uint32_t socket_bytes; /* the size of the receive buffer */
    struct bounce bounces[UDP_MAX_BOUNCES];
    struct bounce refusal, reported_refusal; /* the last packet that this host would not send */
};

static inline struct udp *udp_of(struct hal *hal)
{
    return container_of(hal, struct udp, hal);
}

static inline struct sockaddr_in udp_address(uint64_t locator)
{
    return (struct sockaddr_in){ .sin_family = AF_INET,
                                 .sin_port = htons((uint16_t)locator),
                                 .sin_addr.s_addr = htonl((uint32_t)(locator >> 16)) };
}

bool udp_send(struct hal *hal, uint64_t route, const struct hal_header *header, const void *payload,
              uint32_t length);
bool udp_send_bulk(struct hal *hal, uint64_t route, const struct hal_bulk *bulk);

void udp_prepare_buffers(struct udp *udp, unsigned count);
unsigned udp_receive(struct hal *hal, struct hal_packet *packets, unsigned max);
uint64_t udp_prepare_sleep(struct hal *hal);
