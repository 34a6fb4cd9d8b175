/* A network device as the protocol engine sees it: it moves packets, and may lose, repeat or
 * reorder them.  It knows no flow and no request.  Callers hold the endpoint's lock; no operation
 * blocks for long or is a cancellation point.
 *
 * A locator is the 48 bits of an epid that say where a device is: its low 16 bits tell apart the
 * devices of one node.  For an address that does not fit, locate() makes one up.  A route is
 * whatever 64 bits the device needs to send there. */
#pragma once

#include "hal/address.h"
#include "hal/header.h"

enum { HAL_MAX_RAILS = 4, HAL_REGION_TIDS = 256, HAL_PAGE = 4096 };

struct hal_caps {
    uint32_t mtu;           /* payload bytes in a packet of send_bulk() */
    uint32_t short_mtu;     /* the same for send(); at least 256 */
    uint32_t granule;       /* fragments are multiples of this, itself a multiple of 16 */
    uint32_t burst;         /* payload bytes in one send_bulk() */
    uint32_t psn_bits;      /* that survive send_bulk(): 24 or 31 */
    uint32_t dma_threshold; /* with has_dma: eager messages from this size up use send_bulk() */
    uint32_t grant_size;    /* bytes to grant at a time */
    uint32_t queue_bytes;   /* payload that can wait to be received, from all peers together */
    uint32_t queue_packets; /* packets that one flow should have in flight to us at most */
    uint32_t first_window;  /* bytes that may be sent on a path that is not yet known */
    uint32_t min_timeout;   /* nanoseconds of silence before a probe */
    uint32_t timer_scale;   /* how many times too fast this device runs an RNR timer */
    uint32_t link_gbps;     /* 0 if unknown */
    bool has_cookies;       /* see struct hal_header */
    bool has_dma;           /* send_bulk() reads its data later, and is not ordered with send() */
    bool has_regions;       /* the region_ operations and send_expected() exist */
    bool has_costly_sends;  /* each is a system call, so small messages should share one */
    bool has_bounces;       /* a packet to a closed port may come back as HAL_BOUNCED */
    bool has_firewalls;     /* they may forget an idle peer, or translate addresses */
    bool has_short_headers; /* see HAL_OPCODE_MORE, whose payload may be HAL_SHORT_SAVING longer */
    bool has_unknown_path;  /* a path's MTU may be below both ends', and may change */
};

enum hal_status {
    HAL_RECEIVED,
    HAL_BOUNCED,          /* `header` is of a packet of ours that met `net_error` */
    HAL_DAMAGED,          /* no field can be trusted, and it may have been placed */
    HAL_BAD_HEADER,       /* the device refused the header, and placed nothing */
    HAL_PAYLOAD_LOST,     /* an eager packet for which no buffer was free */
    HAL_PLACED,           /* an expected packet, now in its region; `payload` is NULL */
    HAL_BAD_TID,          /* an expected packet that named no mapped page */
    HAL_SEQUENCE_ERROR,   /* an expected packet that was placed, but not the one the flow awaited */
    HAL_GENERATION_ERROR, /* an expected packet of another generation, not placed */
    HAL_UNOPENED,         /* from a filter that seals: nothing shows that it is genuine */
};

/* Why a packet did not reach its peer: one of these, or else the errno with which this host
 * refused to send it. */
enum hal_net_error {
    NET_ERROR_NONE,
    NET_ERROR_CLOSED_PORT = 200, /* nothing listens there, or a firewall says so */
    NET_ERROR_PROHIBITED,
    NET_ERROR_UNREACHABLE, /* its host or network */
    /* The engine finds these. */
    NET_ERROR_TRANSLATED, /* an address is rewritten on the way */
    NET_ERROR_NO_ADDRESS, /* none of the peer's is one that we can send to */
    NET_ERROR_SELECTIVE,  /* probes get through, and other packets do not */
    NET_ERROR_OTHER_KEY,  /* a refusal that cannot be authenticated says so */
};

struct hal_packet {
    const struct hal_header *header;
    const uint8_t *payload; /* also of an expected packet that congestion made eager */
    uint32_t length;        /* of the payload, with up to 7 bytes of padding */
    uint32_t source;        /* for is_from() */
    uint8_t status;         /* enum hal_status */
    bool congested;         /* Omni-Path's FECN, or IP's ECN mark */
    uint8_t net_error;      /* enum hal_net_error */
    uint16_t source_port;   /* with has_firewalls: `source` and this are the sender's locator */
    uint64_t arrived; /* with hal_ops.clock: by the wall clock, however late it is received; or 0 */
};

/* Packets cut from one run of bytes.  Packet k has the template's PSN plus k, and unless it is a
 * MORE its offset word plus the bytes before it.  The template's request for an acknowledgement is
 * meant for the last packet; a device may make that request unasked if there are several. */
struct hal_bulk {
    const struct hal_header *header;
    const uint8_t *data; /* any alignment; nothing past its end is read */
    uint32_t length;     /* at most hal_caps.burst, and what is gained; 0 gives one packet */
    uint32_t fragment;

    /* 0, or with has_short_headers HAL_SHORT_SAVING.  Then every packet after the first has
     * HAL_OPCODE_MORE, and any that has that opcode holds so many bytes more than `fragment`. */
    uint32_t gain;
};

/* Whether the packet of @bulk that starts at @offset is a MORE, and the bytes that it holds. */
static inline bool hal_bulk_is_more(const struct hal_bulk *bulk, uint32_t offset)
{
    return bulk->gain && (offset || bulk->header->opcode == HAL_OPCODE_MORE);
}

static inline uint32_t hal_bulk_payload(const struct hal_bulk *bulk, uint32_t offset)
{
    return MIN(bulk->fragment + (hal_bulk_is_more(bulk, offset) ? bulk->gain : 0),
               bulk->length - offset);
}

/* A TID region: pages of a receive buffer into which the device places expected packets by itself.
 * The sender needs the members up to tids[count]. */
struct hal_region {
    uint32_t length;     /* whole pages */
    uint32_t flow;       /* the TID flow that checks its packets */
    uint32_t generation; /* that the flow was armed with, at sequence number 0 */
    uint32_t count;
    uint32_t tids[HAL_REGION_TIDS]; /* runs of pages, in address order; see hal_tid_bytes() */
    void *registration;             /* private to the device */
    uint64_t mark;                  /* likewise */
};

static inline uint32_t hal_tid_bytes(uint32_t tid)
{
    return (tid & 0x7ff) * HAL_PAGE;
}

/* What hal_ops.service reports. */
enum {
    HAL_EVENT_RESET = 1,  /* packets that had been accepted for sending may be lost */
    HAL_EVENT_ROUTES = 2, /* routes must be made again */
    HAL_EVENT_DEAD = 4,   /* the device will never work again */
};

struct hal_time {
    uint64_t wall; /* which hosts roughly agree on, and which may jump; read first */
    uint64_t now;  /* the clock that the engine is given */
};

/* The way from a device to an address. */
struct hal_link {
    const char *name;   /* of the interface that it leaves by */
    uint32_t rating;    /* the greater is the better */
    uint16_t mtu;       /* the payload bytes that our end of it carries */
    uint16_t overhead;  /* what a packet has besides, as an IP MTU counts */
    uint16_t interface; /* tells apart those of one device */
    bool is_own;        /* the address is one of this host's */
};

struct hal;

struct hal_ops {
    void (*close)(struct hal *hal);

    /* @path picks among several paths to the same place, modulo their number; 0 is the base path.
     * A service level that the device cannot use is replaced by the one it was opened with. */
    uint64_t (*route)(struct hal *hal, uint64_t locator, unsigned service_level, unsigned path);
    bool (*is_from)(struct hal *hal, const struct hal_packet *packet, uint64_t locator);

    /* Optional, for a device that has `addresses`; see hal_locate() and hal_source(). */
    uint64_t (*locate)(struct hal *hal, const struct hal_address *address, struct hal_link *link);
    uint64_t (*source)(struct hal *hal, const struct hal_packet *packet);

    /* Sends one packet, padded with zeroes, and is done with its arguments on return.  False means
     * no room: try again after receiving. */
    bool (*send)(struct hal *hal, uint64_t route, const struct hal_header *header,
                 const void *payload, uint32_t length);

    /* Takes all the packets or, returning false, none.  With has_dma the data must stay as it is
     * until `released` reaches the value that `issued` has on return.  It works on any readable
     * memory, whether that can be pinned or not. */
    bool (*send_bulk)(struct hal *hal, uint64_t route, const struct hal_bulk *bulk);

    /* Optional, and no filter has it.  Like send_bulk(), without a copy: the packets lie end to end
     * at @packets, each with room for its header, and a payload of a multiple of 8 bytes.  `data`
     * is not used. */
    bool (*send_in_place)(struct hal *hal, uint64_t route, const struct hal_bulk *bulk,
                          uint8_t *packets);

    /* Returns up to @max packets, valid until the next receive() or prepare_sleep().  It also
     * advances `released`, and pushes out whatever send() left in the CPU. */
    unsigned (*receive)(struct hal *hal, struct hal_packet *packets, unsigned max);

    /* Optional.  Housekeeping, while no received packet is in use.  Returns HAL_EVENT_ bits. Called
     * on each pass in which `needs_service` is set, and every 100 ms or so besides. */
    unsigned (*service)(struct hal *hal, uint64_t now);

    /* Optional: a device that has it stamps each packet as it arrives. */
    struct hal_time (*clock)(struct hal *hal);

    /* Optional.  Counts the arrivals that found the receive queue full, and wraps.  It is slow. */
    uint32_t (*overruns)(struct hal *hal);

    /* Optional.  Makes `fd` readable at the next arrival, and returns how many nanoseconds the
     * caller may sleep on it: 0 if a packet is waiting, NEVER for no limit. */
    uint64_t (*prepare_sleep)(struct hal *hal);

    /* Maps from one page to all of the @length bytes at @pages, both page-aligned, and arms a flow
     * in a fresh generation.  False if TIDs, flows or pinned memory have run out.  A region is at
     * most hal_caps.grant_size long: under 2048 packets if `fragment` is 256 or more.  Its
     * generation fills the PSN, so only a peer whose psn_bits is no less can send to it. */
    bool (*region_open)(struct hal *hal, void *pages, uint32_t length, struct hal_region *region);

    /* Disarms the flow and gives up the pages: the device writes no byte to them afterwards. */
    void (*region_close)(struct hal *hal, struct hal_region *region);

    /* After region_close(): whether receive() has returned every packet that arrived before it, and
     * so reported any damaged one that reached the pages. */
    bool (*region_is_drained)(struct hal *hal, const struct hal_region *region);

    /* Arms the region's flow again, in a fresh generation.  Its pages will then not be cached. */
    void (*region_rearm)(struct hal *hal, struct hal_region *region);

    /* How many packets of this generation the flow has accepted in sequence; 0 if the device does
     * not count them, in which case it suppresses no header either. */
    uint32_t (*region_progress)(struct hal *hal, const struct hal_region *region);

    /* Like send_bulk(), to byte @offset of a peer's @region, where a packet of an earlier call
     * began or ended.  A packet ends after `fragment` bytes or with its TID, whichever comes first.
     * The receiver may see no header but the last one's.  Without has_dma the packets go one by
     * one, `fragment` is at most short_mtu, and room may run out: returns the bytes taken.
     * Unlike send_bulk(), it takes up to a whole region, whatever `burst` is. */
    uint32_t (*send_expected)(struct hal *hal, uint64_t route, const struct hal_bulk *bulk,
                              const struct hal_region *region, uint32_t offset);
};

struct hal {
    const struct hal_ops *ops;
    uint64_t issued, released; /* DMA completion numbers; see send_bulk() */
    bool needs_service;
    bool has_siblings; /* the engine says so: other rails, whose traffic must not wait for this one
                        */
    int fd;            /* readable when there is something to receive */
    uint64_t locator;  /* as an epid has it */
    const struct hal_address *addresses; /* best first; without any, only `locator` reaches it */
    unsigned address_count;
    struct hal_caps caps;
    char name[32];         /* of the interface or adapter */
    char description[160]; /* for people: the kind of device, its name and its address */
};

enum { HAL_IPV4_OVERHEAD = 20 + 8 + sizeof(struct hal_header) };

/* Returns a locator for @address, and describes the way there; or 0 if there is none. */
static inline uint64_t hal_locate(struct hal *hal, const struct hal_address *address,
                                  struct hal_link *link)
{
    *link = (struct hal_link){ hal->name, .mtu = MIN(hal->caps.mtu, UINT16_MAX),
                               .overhead = HAL_IPV4_OVERHEAD };
    if (hal->ops->locate)
        return hal->ops->locate(hal, address, link);
    return hal_address_is_mapped(address) ? hal_address_bits(address) : 0;
}

/* A locator that answers @packet, and lasts as long as that does; or @guess if the device cannot
 * tell. */
static inline uint64_t hal_source(struct hal *hal, const struct hal_packet *packet, uint64_t guess)
{
    return hal->ops->source ? hal->ops->source(hal, packet) : guess;
}
