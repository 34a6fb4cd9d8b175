/* System calls are made through syscall(), because libc's wrappers are cancellation points. */
#include "base/copy.h"
#include "hal_udp/socket.h"

#include <errno.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The kernel allows 64 segments, but before Linux 5.16 counts the IP and UDP headers as data. */
enum { MAX_SEGMENTS = 63, ATTEMPTS = 3, GSO_PAUSE = 32 };

/* The kernel gathers payloads of this size as quickly as it copies one piece.  Shorter ones are
 * copied together first. */
enum { LEAST_GATHERED = 4 * KIB, MOST_GATHERED = UDP_MAX_DATAGRAM / LEAST_GATHERED };

/* The headers of a system call that sends to one route. */
struct parcel {
    union socket_address to;
    socklen_t to_length, control_length;
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct in6_pktinfo)) +
                                         CMSG_SPACE(sizeof(uint16_t))];
};

enum layout {
    STAGED,   /* end to end in udp.outgoing */
    IN_PLACE, /* end to end where their payloads already are */
    GATHERED, /* only their headers are in udp.outgoing */
};

struct packet_parts {
    struct iovec header, payload, padding;
};

/* The packets of one datagram, each of `segment` bytes but for the last. */
struct batch {
    uint64_t route;
    enum layout layout;
    uint8_t *packets;
    uint32_t segment, length, count;
    uint32_t offset, psn; /* of the next packet of the bulk send */
    struct packet_parts gathered[MOST_GATHERED];
};

/* Bytes for a system call. */
struct pieces {
    struct iovec *parts;
    size_t count;
};

enum { PACKET_PARTS = sizeof(struct packet_parts) / sizeof(struct iovec) };

static void add_control(struct parcel *parcel, int level, int type, const void *data, size_t size)
{
    struct cmsghdr *control = (void *)(parcel->control + parcel->control_length);

    memset(control, 0, CMSG_SPACE(size));
    control->cmsg_len = CMSG_LEN(size);
    control->cmsg_level = level;
    control->cmsg_type = type;
    memcpy(CMSG_DATA(control), data, size);
    parcel->control_length += CMSG_SPACE(size);
}

static NOINLINE void add_source(const struct udp *udp, uint64_t route, struct parcel *parcel)
{
    const uint8_t *source = udp->addresses[route >> ROUTE_SOURCE_SHIFT].ip;
    struct in6_pktinfo from_ipv6 = { 0 };
    struct in_pktinfo from_ipv4 = { 0 };

    if (route & LOCATOR_IPV6) {
        memcpy(&from_ipv6.ipi6_addr, source, sizeof(from_ipv6.ipi6_addr));
        add_control(parcel, IPPROTO_IPV6, IPV6_PKTINFO, &from_ipv6, sizeof(from_ipv6));
    } else {
        memcpy(&from_ipv4.ipi_spec_dst, source + 12, sizeof(from_ipv4.ipi_spec_dst));
        add_control(parcel, IPPROTO_IP, IP_PKTINFO, &from_ipv4, sizeof(from_ipv4));
    }
}

/* The first case is only a short cut.  A socket that is bound to no address must name one that the
 * peer has been told of. */
static void address_parcel(const struct udp *udp, uint64_t route, struct parcel *parcel)
{
    if (likely(udp->family == AF_INET)) {
        parcel->to.v4 = (struct sockaddr_in){ .sin_family = AF_INET,
                                              .sin_port = htons((uint16_t)route),
                                              .sin_addr = { htonl((uint32_t)(route >> 16)) } };
        parcel->to_length = sizeof(parcel->to.v4);
    } else {
        struct hal_address to = udp_destination(udp, route);

        parcel->to_length = address_to_socket(&to, udp->family, &parcel->to);
    }
    parcel->control_length = 0;
    if (udp->hal.address_count > 1)
        add_source(udp, route, parcel);
}

static struct msghdr message_of(struct parcel *parcel, struct pieces data)
{
    return (struct msghdr){ .msg_name = &parcel->to,
                            .msg_namelen = parcel->to_length,
                            .msg_iov = data.parts,
                            .msg_iovlen = data.count,
                            .msg_control = parcel->control,
                            .msg_controllen = parcel->control_length };
}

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

/* Returns its size there. */
static ALWAYS_INLINE uint32_t put_header(uint8_t *at, const struct hal_header *header)
{
    if (header->opcode == HAL_OPCODE_MORE) {
        header_shorten((void *)at, header);
        return sizeof(struct hal_short_header);
    }
    memcpy(at, header, sizeof(*header));
    return sizeof(*header);
}

static ALWAYS_INLINE void put_payload(uint8_t *at, const void *payload, uint32_t length)
{
    if (length)
        copy_piece(at, payload, length, (uintptr_t)payload + COPY_LEAD);
    memset(at + length, 0, UDP_ALIGN);
}

static COLD void note_refusal(struct udp *udp, const struct hal_header *header)
{
    if (errno != EAGAIN && errno != ENOBUFS && errno != EMSGSIZE && errno != ECONNREFUSED)
        udp->refusal = (struct bounce){ *header, errno };
}

static NOINLINE long send_with_control(int fd, struct parcel *parcel, struct pieces data)
{
    struct msghdr message = message_of(parcel, data);

    return syscall(SYS_sendmsg, fd, &message, 0);
}

/* sendto() is the quicker, where it will do.  Several pieces come with a control message. */
static long send_parcel(struct udp *udp, struct parcel *parcel, struct pieces data)
{
    unsigned attempts = 0;
    long result;

    do {
        if (parcel->control_length)
            result = send_with_control(udp->hal.fd, parcel, data);
        else
            result = syscall(SYS_sendto, udp->hal.fd, data.parts->iov_base, data.parts->iov_len, 0,
                             &parcel->to, parcel->to_length);
    } while (result < 0 && should_retry(udp, &attempts));
    return result;
}

FLATTEN bool udp_send(struct hal *hal, uint64_t route, const struct hal_header *header,
                      const void *payload, uint32_t length)
{
    struct udp *udp = udp_of(hal);
    uint32_t header_size = put_header(udp->outgoing, header);
    size_t size = header_size + ALIGN_UP(length, UDP_ALIGN);
    struct parcel parcel;

    put_payload(udp->outgoing + header_size, payload, length);
    if (dialogue_note_sending(udp, route, size) && dialogue_send(udp, udp->outgoing, size))
        return true;
    address_parcel(udp, route, &parcel);
    long result =
        send_parcel(udp, &parcel, (struct pieces){ &(struct iovec){ udp->outgoing, size }, 1 });

    if (unlikely(result < 0))
        note_refusal(udp, header);
    return had_room(result);
}

/* Writes the header of the packet at @offset of @bulk, and returns its size.  It is finished where
 * it lies: copying a header that has just been written to would stall the CPU. */
static uint32_t put_bulk_header(void *at, const struct hal_bulk *bulk, uint32_t offset,
                                uint32_t psn_field)
{
    struct hal_short_header *shortened = at;
    struct hal_header *whole = at;

    if (hal_bulk_is_more(bulk, offset)) {
        header_shorten(shortened, bulk->header);
        shortened->psn = psn_field;
        return sizeof(*shortened);
    }
    *whole = *bulk->header;
    whole->word[HAL_OFFSET_WORD] = bulk->header->word[HAL_OFFSET_WORD] + offset;
    whole->psn = psn_field;
    return sizeof(*whole);
}

/* Adds the next packet of @bulk. */
static void add_packet(struct batch *batch, const struct hal_bulk *bulk)
{
    static const uint8_t zeroes[UDP_ALIGN];
    const uint8_t *payload = bulk->data + batch->offset;
    uint32_t length = hal_bulk_payload(bulk, batch->offset), padded = ALIGN_UP(length, UDP_ALIGN);
    bool wants_ack = batch->offset + length == bulk->length && header_wants_ack(bulk->header);
    uint8_t *header =
        batch->packets +
        (batch->layout == GATHERED ? batch->count * sizeof(struct hal_header) : batch->length);
    uint32_t size = put_bulk_header(header, bulk, batch->offset, psn_word(batch->psn++, wants_ack));

    if (batch->layout == STAGED)
        put_payload(header + size, payload, length);
    if (batch->layout == GATHERED)
        batch->gathered[batch->count] = (struct packet_parts){
            { header, size }, { (void *)payload, length }, { (void *)zeroes, padded - length }
        };
    batch->offset += length;
    batch->length += size + padded;
    batch->count++;
}

/* Takes as many of the next packets of @bulk as one datagram can hold. */
static void fill_batch(struct batch *batch, const struct hal_bulk *bulk)
{
    unsigned room = MIN(MAX_SEGMENTS, UDP_MAX_DATAGRAM / batch->segment);

    batch->packets += batch->layout == IN_PLACE ? batch->length : 0;
    batch->length = batch->count = 0;
    do
        add_packet(batch, bulk);
    while (batch->count < room && batch->offset < bulk->length);
}

/* The bytes of @count packets from @first on.  They may need @whole to describe them. */
static struct pieces pieces_of(struct batch *batch, unsigned first, unsigned count,
                               struct iovec *whole)
{
    uint32_t start = first * batch->segment;

    if (batch->layout == GATHERED)
        return (struct pieces){ &batch->gathered[first].header, (size_t)count * PACKET_PARTS };
    *whole = (struct iovec){ batch->packets + start,
                             MIN(count * batch->segment, batch->length - start) };
    return (struct pieces){ whole, 1 };
}

static void add_segment_size(struct parcel *parcel, uint16_t size)
{
    add_control(parcel, IPPROTO_UDP, UDP_SEGMENT, &size, sizeof(size));
}

static bool send_in_dialogue(struct udp *udp, const struct batch *batch, struct pieces data)
{
    struct parcel parcel;

    parcel.to_length = parcel.control_length = 0;
    add_segment_size(&parcel, batch->segment);
    struct msghdr message = message_of(&parcel, data);

    return dialogue_send_message(udp, &message);
}

static long send_segmented(struct udp *udp, struct batch *batch)
{
    struct parcel parcel;
    struct iovec whole;
    struct pieces data = pieces_of(batch, 0, batch->count, &whole);

    if (dialogue_note_sending(udp, batch->route, batch->length) &&
        send_in_dialogue(udp, batch, data))
        return batch->length;
    address_parcel(udp, batch->route, &parcel);
    add_segment_size(&parcel, batch->segment);
    return send_parcel(udp, &parcel, data);
}

static long send_separately(struct udp *udp, struct batch *batch)
{
    struct mmsghdr messages[MAX_SEGMENTS];
    struct iovec wholes[MAX_SEGMENTS];
    unsigned count = batch->count, sent = 0, attempts = 0;
    struct parcel parcel;

    dialogue_end(udp);
    address_parcel(udp, batch->route, &parcel);
    for (unsigned i = 0; i < count; i++)
        messages[i].msg_hdr = message_of(&parcel, pieces_of(batch, i, 1, &wholes[i]));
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
    bool is_segmented = udp->has_gso && !udp->gso_pause && batch->count > 1;
    long result = is_segmented ? send_segmented(udp, batch) : send_separately(udp, batch);

    udp->gso_pause -= udp->gso_pause != 0;
    /* The same errors may mean a device without GSO, a narrowed path, or a route that is amiss.
     * Each may be temporary, and concerns only some peers, so GSO is only paused. */
    if (result < 0 && is_segmented && (errno == EIO || errno == EINVAL)) {
        result = send_separately(udp, batch);
        udp->gso_pause = result < 0 ? 0 : GSO_PAUSE;
    }
    return result;
}

static bool send_batches(struct udp *udp, uint64_t route, const struct hal_bulk *bulk,
                         uint8_t *in_place)
{
    enum layout copied = bulk->fragment >= LEAST_GATHERED ? GATHERED : STAGED;
    struct batch batch = { .route = route,
                           .layout = in_place ? IN_PLACE : copied,
                           .packets = in_place ? in_place : udp->outgoing,
                           .segment = sizeof(struct hal_header) + bulk->fragment,
                           .psn = header_psn(bulk->header) };

    fill_batch(&batch, bulk);
    if (!had_room(send_batch(udp, &batch)))
        return false;
    while (batch.offset < bulk->length) {
        fill_batch(&batch, bulk);
        send_batch(udp, &batch);
    }
    return true;
}

bool udp_send_bulk(struct hal *hal, uint64_t route, const struct hal_bulk *bulk)
{
    return send_batches(udp_of(hal), route, bulk, NULL);
}

bool udp_send_in_place(struct hal *hal, uint64_t route, const struct hal_bulk *bulk,
                       uint8_t *packets)
{
    return send_batches(udp_of(hal), route, bulk, packets);
}
