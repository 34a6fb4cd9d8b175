/* TID flows: a rendezvous whose data the receiver's device places by itself.  The receiving end of
 * one run of pages is a window, and the sending end a stream.
 *
 * Both number a window's packets from its start.  A packet's sequence number is its number less
 * that of the first packet of the generation. */
#pragma once

#include "ptl_ips/engine.h"

enum {
    WINDOWS_PER_RAIL = 4, /* that one peer may hold */
    LEAST_WINDOW = 4 * HAL_PAGE,
    SEQUENCE_MASK = (1 << HEADER_SEQUENCE_BITS) - 1,
};

/* How many packets come before byte @offset of @pages, at which one begins or ends. */
static inline uint32_t packets_before(const struct hal_window *pages, uint32_t fragment,
                                      uint32_t offset)
{
    uint32_t packets = 0;

    for (uint32_t i = 0; offset && i < pages->count; i++) {
        uint32_t bytes = MIN(offset, hal_tid_bytes(pages->tids[i]));

        packets += (bytes + fragment - 1) / fragment;
        offset -= bytes;
    }
    return packets;
}

/* The reverse: at which byte packet @number begins. */
static inline uint32_t packet_offset(const struct hal_window *pages, uint32_t fragment,
                                     uint32_t number)
{
    uint32_t offset = 0;

    for (uint32_t i = 0; number && i < pages->count; i++) {
        uint32_t bytes = hal_tid_bytes(pages->tids[i]);
        uint32_t packets = MIN(number, (bytes + fragment - 1) / fragment);

        offset += MIN(bytes, packets * fragment);
        number -= packets;
    }
    return offset;
}

/* window.c */

void windows_prepare(struct ips *ips);

/* Whether the peer would be granted a window now, but for those that it holds already. */
bool windows_are_usable(const struct conn *conn);
bool windows_are_at_limit(const struct conn *conn);

/* Grants the whole pages that come next in @msg, up to @length bytes, to be sent on @flow's rail.
 * Returns how many bytes, which is 0 if the device or memory has no room. */
uint32_t window_grant(struct flow *flow, struct ptl_msg *msg, uint32_t length);

/* An EXPECTED, whatever the device did with it, or a POLL. */
void window_receive(struct conn *conn, const struct hal_packet *packet);

/* Any byte of any window on @rail may have been overwritten. */
void windows_distrust(struct ips *ips, unsigned rail);

/* Closes windows, and has their bytes sent in the ordinary way. */
void windows_revoke_rail(struct ips *ips, unsigned rail);
void windows_revoke(struct conn *conn);

bool windows_refer_to(const struct conn *conn, const struct ptl_msg *msg);

/* The parts of conn_push(), conn_schedule(), conn_expire() and a connection's end. */
bool windows_push(struct conn *conn);
uint64_t windows_schedule(struct conn *conn);
void windows_expire(struct conn *conn);
void windows_drop(struct conn *conn);

/* stream.c */

/* Starts on a WINDOW that asks for the next bytes of @msg.  False without memory, or if it
 * makes no sense. */
bool stream_start(struct flow *flow, struct ptl_msg *msg, const struct hal_packet *packet);
enum verdict stream_finish(struct conn *conn, const struct hal_header *finish);
void stream_resume(struct conn *conn, const struct hal_header *resume);

bool streams_push(struct conn *conn);
uint64_t streams_schedule(struct conn *conn);
void streams_expire(struct conn *conn);
void streams_drop(struct conn *conn);
