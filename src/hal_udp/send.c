/* System calls are made through syscall(), because libc's wrappers are cancellation points. */
#include "base/copy.h"
#include "hal_udp/socket.h"

#include <errno.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The kernel allows 64 segments, but before Linux 5.16 counts the IP and UDP headers as data. */
enum { MAX_SEGMENTS = 63, MAX_DATAGRAM = 65507, ATTEMPTS = 3, GSO_PAUSE = 32 };

/* Packets that lie end to end in udp.outgoing, each of `segment` bytes but for the last. */
struct batch {
    struct sockaddr_in to;
    uint32_t segment, length;
};

/* A failed call may only be reporting that an earlier packet, to any peer, has bounced.  Then
 * nothing was sent, and the call must be made again. */
static bool should_retry(struct udp *udp, unsigned *attempts)
{
    udp->errors_queued |= errno != EAGAIN;
    return errno != EAGAIN && ++*attempts < ATTEMPTS;
}

/* Only EAGAIN means no room.  Any other failure counts as a lost packet, which the engine
 * resends. */
static bool had_room(long result)
{
    return result >= 0 || errno != EAGAIN;
}

/* Copying packets together first is quicker than having the kernel gather them from many pieces.
 * Returns where the packet ends, with its padding. */
static uint32_t stage_packet(struct udp *udp, uint32_t at, const struct hal_header *header,
                             const void *payload, uint32_t length)
{
    uint8_t *packet = udp->outgoing + at;

    memcpy(packet, header, sizeof(*header));
    packet[offsetof(struct hal_header, device)] = 0; /* DEVICE_DONT_FRAGMENT */
    if (length)
        copy_piece(packet + sizeof(*header), payload, length, (uintptr_t)payload + COPY_LEAD);
    memset(packet + sizeof(*header) + length, 0, UDP_ALIGN);
    return at + sizeof(*header) + ALIGN_UP(length, UDP_ALIGN);
}

/* A connection keeps the packet size that it started with.  If its path narrows later, IP must
 * fragment the packets, which is slower but gets there. */
static bool path_has_narrowed(long result)
{
    return result < 0 && errno == EMSGSIZE;
}

static void allow_fragments(struct udp *udp, bool allowed)
{
    int policy = allowed ? IP_PMTUDISC_DONT : IP_PMTUDISC_DO, saved_errno = errno;

    setsockopt(udp->hal.fd, IPPROTO_IP, IP_MTU_DISCOVER, &policy, sizeof(policy));
    errno = saved_errno;
}

static COLD void note_refusal(struct udp *udp, const struct hal_header *header)
{
    if (errno != EAGAIN && errno != ENOBUFS && errno != EMSGSIZE && errno != ECONNREFUSED)
        udp->refusal = (struct bounce){ *header, errno };
}

static long send_staged(struct udp *udp, uint64_t route, size_t size)
{
    struct sockaddr_in to = udp_address(route);
    unsigned attempts = 0;
    long result;

    do
        result = syscall(SYS_sendto, udp->hal.fd, udp->outgoing, size, 0, &to, sizeof(to));
    while (result < 0 && should_retry(udp, &attempts));
    return result;
}

bool udp_send(struct hal *hal, uint64_t route, const struct hal_header *header, const void *payload,
              uint32_t length)
{
    struct udp *udp = udp_of(hal);
    size_t size = stage_packet(udp, 0, header, payload, length);
    long result = send_staged(udp, route, size);

    if (unlikely(path_has_narrowed(result)) && !(header->device[0] & DEVICE_DONT_FRAGMENT)) {
        allow_fragments(udp, true);
        result = send_staged(udp, route, size);
        allow_fragments(udp, false);
    }
    if (unlikely(result < 0))
        note_refusal(udp, header);
    return had_room(result);
}

/* Takes as many packets of @bulk from @offset as one datagram can hold, and returns where they end.
 */
static uint32_t fill_batch(struct udp *udp, struct batch *batch, const struct hal_bulk *bulk,
                           uint32_t offset)
{
    unsigned room = MIN(MAX_SEGMENTS, MAX_DATAGRAM / batch->segment);
    uint32_t psn = header_psn(bulk->header) + offset / bulk->fragment;
    struct hal_header header = *bulk->header;

    batch->length = 0;
    do {
        uint32_t bytes = MIN(bulk->fragment, bulk->length - offset);

        header.word[HAL_OFFSET_WORD] = bulk->header->word[HAL_OFFSET_WORD] + offset;
        header_set_psn(&header, psn++,
                       offset + bytes == bulk->length && header_wants_ack(bulk->header));
        batch->length = stage_packet(udp, batch->length, &header, bulk->data + offset, bytes);
        offset += bytes;
    } while (--room && offset < bulk->length);
    return offset;
}

static long send_segmented(struct udp *udp, struct batch *batch)
{
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(uint16_t))];
    } control = { .bytes = { 0 } };
    struct iovec all = { udp->outgoing, batch->length };
    struct msghdr message = { .msg_name = &batch->to,
                              .msg_namelen = sizeof(batch->to),
                              .msg_iov = &all,
                              .msg_iovlen = 1,
                              .msg_control = &control,
                              .msg_controllen = sizeof(control) };
    uint16_t segment = batch->segment;
    unsigned attempts = 0;
    long result;

    control.header.cmsg_len = CMSG_LEN(sizeof(segment));
    control.header.cmsg_level = IPPROTO_UDP;
    control.header.cmsg_type = UDP_SEGMENT;
    memcpy(CMSG_DATA(&control.header), &segment, sizeof(segment));
    do
        result = syscall(SYS_sendmsg, udp->hal.fd, &message, 0);
    while (result < 0 && should_retry(udp, &attempts));
    return result;
}

static long send_separately(struct udp *udp, struct batch *batch)
{
    struct mmsghdr messages[MAX_SEGMENTS];
    struct iovec parts[MAX_SEGMENTS];
    unsigned count = 0, sent = 0, attempts = 0;

    for (uint32_t at = 0; at < batch->length; at += batch->segment, count++) {
        parts[count] =
            (struct iovec){ udp->outgoing + at, MIN(batch->segment, batch->length - at) };
        messages[count].msg_hdr = (struct msghdr){ .msg_name = &batch->to,
                                                   .msg_namelen = sizeof(batch->to),
                                                   .msg_iov = &parts[count],
                                                   .msg_iovlen = 1 };
    }
    while (sent < count) {
        long result = syscall(SYS_sendmmsg, udp->hal.fd, messages + sent, count - sent, 0);

        if (result < 0 && !should_retry(udp, &attempts))
            return sent ? (long)sent : -1;
        sent += MAX(result, 0);
        udp->errors_queued |= sent < count;
    }
    return sent;
}

static long send_batch(struct udp *udp, struct batch *batch)
{
    /* Before Linux 5.4, GSO in software silently drops a datagram of one segment. */
    bool is_segmented = udp->has_gso && !udp->gso_pause && batch->length > batch->segment;
    long result = is_segmented ? send_segmented(udp, batch) : send_separately(udp, batch);

    udp->gso_pause -= udp->gso_pause != 0;
    /* The same errors may mean a device without GSO, a narrowed path, or a route that is amiss.
     * Each may be temporary, and concerns only some peers, so GSO is only paused. */
    if (result < 0 && is_segmented && (errno == EIO || errno == EINVAL)) {
        result = send_separately(udp, batch);
        udp->gso_pause = result < 0 ? 0 : GSO_PAUSE;
    }
    if (unlikely(path_has_narrowed(result))) {
        allow_fragments(udp, true);
        result = send_separately(udp, batch);
        allow_fragments(udp, false);
    }
    return result;
}

bool udp_send_bulk(struct hal *hal, uint64_t route, const struct hal_bulk *bulk)
{
    struct udp *udp = udp_of(hal);
    struct batch batch = { udp_address(route), sizeof(struct hal_header) + bulk->fragment, 0 };
    uint32_t offset = fill_batch(udp, &batch, bulk, 0);

    if (!had_room(send_batch(udp, &batch)))
        return false;
    while (offset < bulk->length) {
        offset = fill_batch(udp, &batch, bulk, offset);
        send_batch(udp, &batch);
    }
    return true;
}
