/* Sealing: the keys and counts of a connection, and what encrypts or decrypts one packet with them.
 * They belong to the connection and the direction, whatever rail or route a packet takes.
 *
 * A direction counts its packets.  The high bits of a count are its epoch, which has a key of its
 * own, and the count is the nonce.  No count is ever used twice, even if its packet never left. */
#pragma once

#include "crypto/keyring.h"
#include "ptl_ips/path/replay.h"
#include "ptl_ips/path/wire.h"

struct epoch_key {
    struct packet_key key;
    uint32_t epoch; /* 0 until it has been derived; no packet has that epoch */
};

struct seal {
    struct conn_secret secret;
    uint64_t next_count; /* to send */
    struct replay_window window;
    struct epoch_key sending;
    struct epoch_key receiving[2]; /* by the epoch's parity, since packets come late */
    uint8_t role;                  /* enum role: ours */
};

enum { CIPHER_SLOTS = 256 };

/* What all connections of an engine share.  A cipher takes a kilobyte, so a connection has none of
 * its own: it borrows the slot that its id picks. */
struct sealer {
    /* The seal of the connection that we know by @id, or NULL if it has none. */
    struct seal *(*find)(struct sealer *sealer, uint32_t id);
    struct list bitmaps; /* of the replay windows */
    uint64_t bitmaps_aged_at;
    struct cipher_slot {
        struct cipher *cipher;
        uint8_t key[CIPHER_KEY_BYTES];
        bool has_key;
    } slots[CIPHER_SLOTS];

    /* For receiving and for sending: the last packet, or once `is_begun` the one that should
     * follow. */
    struct forecast {
        struct cipher *cipher; /* NULL if there is none */
        struct packet_key key;
        struct hal_header associated;
        bool is_begun;
    } forecasts[2];
};

void sealer_init(struct sealer *sealer, struct seal *(*find)(struct sealer *sealer, uint32_t id));
void sealer_fini(struct sealer *sealer);

/* Wanted every 100 ms or so. */
void sealer_service(struct sealer *sealer, uint64_t now);

/* For when there is nothing to do: begins the next packet of each direction, in the hope that it is
 * of the same connection as the last. */
void sealer_work_ahead(struct sealer *sealer);

void seal_init(struct seal *seal, const struct conn_secret *secret, enum role role);
void seal_fini(struct seal *seal);

/* One packet's place and clear header.  @id is ours for the connection. */
struct seal_use {
    uint32_t id;
    const struct hal_header *associated; /* which has its count */
};

/* Takes up to @wanted counts of one epoch, from @first on, and returns how many.  None if the key
 * cannot be derived, or the counts have run out. */
uint32_t seal_take_counts(struct seal *seal, uint32_t wanted, uint64_t *first);

/* With a count that the last seal_take_counts() gave.  See cipher_seal(). */
bool seal_encrypt(struct sealer *sealer, const struct seal *seal, struct seal_use use,
                  uint8_t *text, size_t length);

enum seal_verdict { SEAL_OPENED, SEAL_REPLAYED, SEAL_FORGED };

/* Changes @seal only if the packet is genuine and new.  A lack of memory looks like a forgery. */
enum seal_verdict seal_decrypt(struct sealer *sealer, struct seal *seal, struct seal_use use,
                               struct bytes sealed, uint8_t *out);
