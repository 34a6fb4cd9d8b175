/* System calls are made through syscall(), because libc's wrappers are cancellation points. */
#include "hal_udp/socket.h"

#include <errno.h>
#include <netinet/udp.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MAX_SEGMENTS = 64, MAX_DATAGRAM = 65507, GATHER_BYTES = 1536, ATTEMPTS = 3 };

static const uint8_t padding[UDP_ALIGN];

/* Packets, each a header and a payload, with the last one's padding. */
struct batch {
    struct sockaddr_in to;
    unsigned count;
    struct hal_header headers[MAX_SEGMENTS];
    struct iovec parts[2 * MAX_SEGMENTS + 1];
};

static uint32_t padding_for(uint32_t length)
{
    return -length % UDP_ALIGN;
}

/* A failed call may only be reporting that an earlier packet, to any peer, has bounced.  Then
 * nothing was sent, and the call must be made again. */
static bool should_retry(struct udp *udp, unsigned *attempts)
{
    udp->errors_queued |= errno != EAGAIN;
    return errno != EAGAIN && ++*attempts < ATTEMPTS;
}

/* Any other failure is a loss, like those further along the path. */
static bool had_room(long result)
{
    return result >= 0 || errno != EAGAIN;
}

static long send_message(struct udp *udp, const struct msghdr *message)
{
    unsigned attempts = 0;
    long result;

    do
        result = syscall(SYS_sendmsg, udp->hal.fd, message, 0);
    while (result < 0 && should_retry(udp, &attempts));
    return result;
}

/* sendto() is measurably quicker than sendmsg(), by more than a small copy costs. */
static bool send_gathered(struct udp *udp, const struct sockaddr_in *to,
                          const struct hal_header *header, const void *payload, uint32_t length)
{
    uint8_t datagram[sizeof(*header) + GATHER_BYTES + UDP_ALIGN];
    unsigned attempts = 0;
    long result;

    memcpy(datagram, header, sizeof(*header));
    if (length)
        memcpy(datagram + sizeof(*header), payload, length);
    memcpy(datagram + sizeof(*header) + length, padding, UDP_ALIGN);
    do
        result = syscall(SYS_sendto, udp->hal.fd, datagram,
                         sizeof(*header) + length + padding_for(length), 0, to, sizeof(*to));
    while (result < 0 && should_retry(udp, &attempts));
    return had_room(result);
}

bool udp_send(struct hal *hal, uint64_t route, const struct hal_header *header, const void *payload,
              uint32_t length)
{
    struct sockaddr_in to = udp_address(route);

    if (length <= GATHER_BYTES)
        return send_gathered(udp_of(hal), &to, header, payload, length);

    struct iovec parts[] = { { (void *)header, sizeof(*header) },
                             { (void *)payload, length },
                             { (void *)padding, padding_for(length) } };
    struct msghdr message = { &to, sizeof(to), parts, ARRAY_SIZE(parts), NULL, 0, 0 };

    return had_room(send_message(udp_of(hal), &message));
}

/* Takes as many packets of @bulk from @offset as one datagram can hold, and returns where they end.
 */
static uint32_t fill(struct batch *batch, const struct hal_bulk *bulk, uint32_t offset)
{
    unsigned most = MIN(MAX_SEGMENTS, MAX_DATAGRAM / (sizeof(struct hal_header) + bulk->fragment));
    uint32_t psn = header_psn(bulk->header) + offset / bulk->fragment, bytes;

    batch->count = 0;
    do {
        struct hal_header *header = &batch->headers[batch->count];

        bytes = MIN(bulk->fragment, bulk->length - offset);
        *header = *bulk->header;
        header->word[HAL_OFFSET_WORD] += offset;
        header_set_psn(header, psn++,
                       offset + bytes == bulk->length && header_wants_ack(bulk->header));
        batch->parts[2 * batch->count] = (struct iovec){ header, sizeof(*header) };
        batch->parts[2 * batch->count + 1] = (struct iovec){ (void *)(bulk->data + offset), bytes };
        offset += bytes;
    } while (++batch->count < most && offset < bulk->length);
    batch->parts[2 * batch->count] = (struct iovec){ (void *)padding, padding_for(bytes) };
    return offset;
}

static long send_segmented(struct udp *udp, struct batch *batch, uint32_t fragment)
{
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(uint16_t))];
    } control = { .bytes = { 0 } };
    struct msghdr message = { &batch->to,
                              sizeof(batch->to),
                              batch->parts,
                              2 * batch->count + 1,
                              &control,
                              sizeof(control),
                              0 };
    uint16_t segment = sizeof(struct hal_header) + fragment;

    control.header.cmsg_len = CMSG_LEN(sizeof(segment));
    control.header.cmsg_level = IPPROTO_UDP;
    control.header.cmsg_type = UDP_SEGMENT;
    memcpy(CMSG_DATA(&control.header), &segment, sizeof(segment));
    return send_message(udp, &message);
}

static long send_separately(struct udp *udp, struct batch *batch)
{
    struct mmsghdr messages[MAX_SEGMENTS];
    unsigned sent = 0, attempts = 0;

    for (unsigned i = 0; i < batch->count; i++)
        messages[i].msg_hdr = (struct msghdr){ &batch->to,
                                               sizeof(batch->to),
                                               &batch->parts[2 * i],
                                               i + 1 < batch->count ? 2 : 3,
                                               NULL,
                                               0,
                                               0 };
    while (sent < batch->count) {
        long result = syscall(SYS_sendmmsg, udp->hal.fd, messages + sent, batch->count - sent, 0);

        if (result < 0 && !should_retry(udp, &attempts))
            return sent ? (long)sent : -1;
        sent += MAX(result, 0);
        udp->errors_queued |= sent < batch->count;
    }
    return sent;
}

static long send_batch(struct udp *udp, struct batch *batch, uint32_t fragment)
{
    if (udp->segmenting) {
        long result = send_segmented(udp, batch, fragment);

        if (result >= 0 || (errno != EIO && errno != EINVAL))
            return result;
        udp->segmenting = false;
    }
    return send_separately(udp, batch);
}

bool udp_send_bulk(struct hal *hal, uint64_t route, const struct hal_bulk *bulk)
{
    struct batch batch;
    uint32_t offset = fill(&batch, bulk, 0);

    batch.to = udp_address(route);
    if (!had_room(send_batch(udp_of(hal), &batch, bulk->fragment)))
        return false;
    while (offset < bulk->length) {
        offset = fill(&batch, bulk, offset);
        send_batch(udp_of(hal), &batch, bulk->fragment);
    }
    return true;
}
