/* System calls are made through syscall(), because libc's wrappers are cancellation points. */
#include "base/system.h"
#include "hal_udp/socket.h"

#include <errno.h>
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include <linux/errqueue.h> /* needs time.h first */

enum { ERRORS_PER_READ = 64, LEAST_CHARGE = 256 /* for a datagram, besides its bytes */ };

void udp_prepare_buffers(struct udp *udp, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        udp->parts[i] =
            (struct iovec){ udp->buffers + (size_t)i * UDP_BUFFER_BYTES, UDP_BUFFER_BYTES };
        udp->messages[i].msg_hdr = (struct msghdr){ .msg_name = &udp->sources[i],
                                                    .msg_namelen = sizeof(udp->sources[i]),
                                                    .msg_iov = &udp->parts[i],
                                                    .msg_iovlen = 1,
                                                    .msg_control = udp->controls[i],
                                                    .msg_controllen = sizeof(udp->controls[i]) };
    }
}

static enum hal_net_error net_error_of_icmp6(const struct sock_extended_err *error)
{
    enum { FAILED_POLICY = 5, REJECTED_ROUTE = 6 };

    if (error->ee_type != ICMP6_DST_UNREACH)
        return error->ee_type == ICMP6_TIME_EXCEEDED ? NET_ERROR_UNREACHABLE : NET_ERROR_NONE;
    switch (error->ee_code) {
    case ICMP6_DST_UNREACH_NOPORT:
        return NET_ERROR_CLOSED_PORT;
    case ICMP6_DST_UNREACH_ADMIN:
    case FAILED_POLICY:
    case REJECTED_ROUTE:
        return NET_ERROR_PROHIBITED;
    default:
        return NET_ERROR_UNREACHABLE;
    }
}

static enum hal_net_error net_error_of(const struct sock_extended_err *error)
{
    if (error->ee_origin == SO_EE_ORIGIN_ICMP6)
        return net_error_of_icmp6(error);
    if (error->ee_origin != SO_EE_ORIGIN_ICMP)
        return NET_ERROR_NONE;
    if (error->ee_type != ICMP_DEST_UNREACH)
        return error->ee_type == ICMP_TIME_EXCEEDED ? NET_ERROR_UNREACHABLE : NET_ERROR_NONE;
    switch (error->ee_code) {
    case ICMP_FRAG_NEEDED:
        return NET_ERROR_NONE;
    case ICMP_PORT_UNREACH:
        return NET_ERROR_CLOSED_PORT;
    case ICMP_NET_ANO:
    case ICMP_HOST_ANO:
    case ICMP_PKT_FILTERED:
        return NET_ERROR_PROHIBITED;
    default:
        return NET_ERROR_UNREACHABLE;
    }
}

static enum hal_net_error find_net_error(struct msghdr *message)
{
    for (struct cmsghdr *control = CMSG_FIRSTHDR(message); control;
         control = CMSG_NXTHDR(message, control)) {
        struct sock_extended_err error;

        if (!(control->cmsg_level == IPPROTO_IP && control->cmsg_type == IP_RECVERR) &&
            !(control->cmsg_level == IPPROTO_IPV6 && control->cmsg_type == IPV6_RECVERR))
            continue;
        memcpy(&error, CMSG_DATA(control), sizeof(error));
        return net_error_of(&error);
    }
    return NET_ERROR_NONE;
}

static COLD void read_errors(struct udp *udp)
{
    dialogue_end(udp);
    if (udp->bounce_count || udp->dialogue.fd >= 0)
        return; /* `backlog` counts for one socket, and one reading of its errors */
    udp->backlog = (int64_t)udp->socket_bytes + UDP_BUFFER_BYTES;
    for (unsigned i = 0; i < ERRORS_PER_READ && udp->bounce_count < UDP_MAX_BOUNCES; i++) {
        alignas(struct cmsghdr) char control[256];
        struct bounce *bounce = &udp->bounces[udp->bounce_count];
        struct iovec quoted = { &bounce->header, sizeof(bounce->header) };
        struct msghdr message = { .msg_iov = &quoted,
                                  .msg_iovlen = 1,
                                  .msg_control = control,
                                  .msg_controllen = sizeof(control) };
        long length = syscall(SYS_recvmsg, udp->hal.fd, &message, MSG_ERRQUEUE);

        if (length < 0) {
            udp->errors_queued = false;
            return;
        }
        bounce->net_error = find_net_error(&message);
        udp->bounce_count += length == sizeof(bounce->header) && bounce->net_error &&
                             bounce->header.opcode != HAL_OPCODE_MORE;
    }
}

/* A busy socket may never be seen empty, so the backlog also shrinks by each datagram read. */
static COLD void work_off_backlog(struct udp *udp, bool is_empty)
{
    for (unsigned i = 0; i < udp->filled; i++)
        udp->backlog -= udp->messages[i].msg_len + LEAST_CHARGE;
    if (is_empty)
        udp->backlog = 0;
}

/* After a silence one datagram is likely to come alone, and asking for a second would delay it.
 * Many large ones at once would push each other out of the cache before they are used. */
static long read_datagrams(struct udp *udp, unsigned last_count)
{
    if (last_count) {
        unsigned wanted = udp->messages[0].msg_len > UDP_BUFFER_BYTES / 4 ? 2 : UDP_BUFFERS;

        return syscall(SYS_recvmmsg, udp->hal.fd, udp->messages, wanted, 0, NULL);
    }
    long length = syscall(SYS_recvmsg, udp->hal.fd, &udp->messages[0].msg_hdr, 0);

    udp->messages[0].msg_len = length;
    return length < 0 ? -1 : 1;
}

static void read_main_socket(struct udp *udp, unsigned last_count)
{
    long count = read_datagrams(udp, last_count);

    udp->filled = MAX(count, 0);
    if (count < 0 && errno != EAGAIN)
        udp->errors_queued = true;
    if (unlikely(udp->bounce_count))
        work_off_backlog(udp, count < 0 && errno == EAGAIN);
    if (unlikely(udp->dialogue.is_connected) && udp->filled)
        dialogue_end(udp);
}

static uint64_t bits_of_source(const union socket_address *source)
{
    if (likely(source->any.sa_family == AF_INET))
        return (uint64_t)ntohl(source->v4.sin_addr.s_addr) << 16 | ntohs(source->v4.sin_port);
    struct hal_address address = address_from_socket(source);

    return hal_address_bits(&address);
}

/* What a dialogue has left behind is older than anything from its peer on the main socket. */
static void read_sockets(struct udp *udp, unsigned last_count)
{
    struct dialogue *dialogue = &udp->dialogue;

    udp->filled = unlikely(!dialogue->is_connected && dialogue->fd >= 0) && dialogue_read(udp);
    if (!udp->filled && dialogue_yields(dialogue))
        read_main_socket(udp, last_count);
    if (!udp->filled && dialogue->is_connected)
        udp->filled = dialogue_read(udp);
}

static void refill_buffers(struct udp *udp)
{
    unsigned last_count = udp->filled;

    udp_prepare_buffers(udp, last_count);
    udp->next = udp->offset = 0;
    if (unlikely(udp->errors_queued))
        read_errors(udp);
    read_sockets(udp, last_count);
    if (udp->filled == 1 && likely(!udp->bounce_count))
        dialogue_note_received(udp, bits_of_source(udp->sources), udp->messages[0].msg_len);
    else if (udp->filled)
        dialogue_end(udp);
}

/* What the kernel says of a datagram. */
struct notes {
    uint64_t arrived; /* or 0 */
    uint32_t segment; /* GRO joins datagrams of one size */
    bool is_marked;
};

static struct notes read_notes(struct mmsghdr *message)
{
    struct notes notes = { .segment = message->msg_len };

    for (struct cmsghdr *control = CMSG_FIRSTHDR(&message->msg_hdr); control;
         control = CMSG_NXTHDR(&message->msg_hdr, control)) {
        struct timespec time;
        int size;

        if (control->cmsg_level == SOL_SOCKET && control->cmsg_type == SCM_TIMESTAMPNS) {
            memcpy(&time, CMSG_DATA(control), sizeof(time));
            notes.arrived = from_timespec(time);
        } else if ((control->cmsg_level == IPPROTO_IP && control->cmsg_type == IP_TOS) ||
                   (control->cmsg_level == IPPROTO_IPV6 && control->cmsg_type == IPV6_TCLASS)) {
            notes.is_marked = IPTOS_ECN(*CMSG_DATA(control)) == IPTOS_ECN_CE;
        } else if (control->cmsg_level == IPPROTO_UDP && control->cmsg_type == UDP_GRO) {
            memcpy(&size, CMSG_DATA(control), sizeof(size));
            notes.segment = size > 0 ? (uint32_t)size : notes.segment;
        }
    }
    return notes;
}

/* Fills in the packet in the @size bytes at @start.  A short header is expanded into @whole. */
static void parse_packet(struct hal_packet *packet, const uint8_t *start, uint32_t size,
                         struct hal_header *whole)
{
    bool is_short = size >= sizeof(struct hal_short_header) &&
                    start[offsetof(struct hal_header, opcode)] == HAL_OPCODE_MORE;
    uint32_t header_size = is_short ? sizeof(struct hal_short_header) : sizeof(struct hal_header);

    if (unlikely(size < header_size)) {
        packet->header = whole;
        packet->payload = start;
        packet->length = 0;
        packet->status = HAL_DAMAGED;
        return;
    }
    if (is_short)
        header_expand(whole, (const void *)start);
    packet->header = is_short ? whole : (const void *)start;
    packet->payload = start + header_size;
    packet->length = size - header_size;
    packet->status = HAL_RECEIVED;
}

static unsigned next_packet(struct udp *udp, struct hal_packet *packets, unsigned max)
{
    unsigned count = 0;

    for (; udp->next < udp->filled; udp->next++, udp->offset = 0) {
        const uint8_t *buffer = udp->parts[udp->next].iov_base;
        uint32_t end = udp->messages[udp->next].msg_len;
        struct notes notes = read_notes(&udp->messages[udp->next]);
        uint32_t segment = notes.segment;
        uint64_t source = bits_of_source(&udp->sources[udp->next]);
        const struct hal_packet common = { .source = source >> 16,
                                           .source_port = (uint16_t)source,
                                           .congested = notes.is_marked,
                                           .arrived = notes.arrived };

        do {
            if (count == max)
                return count;
            uint32_t size = MIN(segment, end - udp->offset);
            bool is_aligned = (segment | size) % UDP_ALIGN == 0;

            /* In place: copying a packet that has just been written to would stall the CPU. */
            packets[count] = common;
            parse_packet(&packets[count], buffer + udp->offset, is_aligned ? size : 0,
                         &udp->expanded[count]);
            count++;
            udp->offset += size;
        } while (udp->offset < end);
    }
    return count;
}

static COLD struct hal_packet report_bounce(const struct bounce *bounce)
{
    return (struct hal_packet){ &bounce->header, .status = HAL_BOUNCED,
                                .net_error = bounce->net_error };
}

static COLD unsigned report_bounces(struct udp *udp, struct hal_packet *packets, unsigned max)
{
    unsigned count = 0;

    while (udp->bounce_count && count < max)
        packets[count++] = report_bounce(&udp->bounces[--udp->bounce_count]);
    return count;
}

static bool bounces_are_due(const struct udp *udp)
{
    return udp->bounce_count && udp->backlog <= 0;
}

FLATTEN unsigned udp_receive(struct hal *hal, struct hal_packet *packets, unsigned max)
{
    struct udp *udp = udp_of(hal);

    if (udp->next == udp->filled && likely(!bounces_are_due(udp)))
        refill_buffers(udp);
    if (udp->next == udp->filled && unlikely(udp->refusal.net_error)) {
        udp->reported_refusal = udp->refusal;
        udp->refusal.net_error = NET_ERROR_NONE;
        packets[0] = report_bounce(&udp->reported_refusal);
        return 1;
    }
    if (udp->next == udp->filled && unlikely(bounces_are_due(udp)))
        return report_bounces(udp, packets, max);
    return next_packet(udp, packets, MIN(max, UDP_MAX_PACKETS));
}

uint64_t udp_prepare_sleep(struct hal *hal)
{
    struct udp *udp = udp_of(hal);

    /* An error that nothing has reported would keep the socket readable, and the sleeper awake.
     * This also ends a dialogue, whose socket the sleeper would not watch. */
    read_errors(udp);
    return udp->next < udp->filled || udp->bounce_count || udp->dialogue.fd >= 0 ? 0 : NEVER;
}
