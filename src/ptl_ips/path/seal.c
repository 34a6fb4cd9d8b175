#include "ptl_ips/path/seal.h"

#include "base/timer.h"

#include <string.h>

#define BITMAP_LIFE SECOND

void sealer_init(struct sealer *sealer, struct seal *(*find)(struct sealer *sealer, uint32_t id))
{
    *sealer = (struct sealer){ .find = find };
    list_init(&sealer->bitmaps);
}

void sealer_fini(struct sealer *sealer)
{
    for (unsigned i = 0; i < CIPHER_SLOTS; i++)
        cipher_destroy(sealer->slots[i].cipher);
    explicit_bzero(sealer->slots, sizeof(sealer->slots));
}

void sealer_service(struct sealer *sealer, uint64_t now)
{
    if (now - sealer->bitmaps_aged_at < BITMAP_LIFE)
        return;
    sealer->bitmaps_aged_at = now;
    replay_age(&sealer->bitmaps);
}

void seal_init(struct seal *seal, const struct conn_secret *secret, enum role role)
{
    *seal = (struct seal){ .secret = *secret,
                           .next_count = WIRE_FIRST_COUNT,
                           .window.next = WIRE_FIRST_COUNT,
                           .role = role };
}

void seal_fini(struct seal *seal)
{
    replay_fini(&seal->window);
    explicit_bzero(seal, sizeof(*seal));
}

static COLD bool derive_key(const struct seal *seal, enum role sender, uint32_t epoch,
                            struct epoch_key *key)
{
    key->epoch = packet_key_derive(&seal->secret, sender, epoch, &key->key) ? epoch : 0;
    return key->epoch;
}

static NOINLINE bool load_key(struct cipher_slot *slot, const struct packet_key *key)
{
    if (!slot->cipher)
        slot->cipher = cipher_create();
    memcpy(slot->key, key->key, sizeof(slot->key));
    slot->has_key = slot->cipher && cipher_set_key(slot->cipher, key->key);
    return slot->has_key;
}

/* Compared whole, so that the time tells only whether the key is the same. */
static bool holds_key(const struct cipher_slot *slot, const struct packet_key *key)
{
    uint64_t held[2], wanted[2];

    memcpy(held, slot->key, sizeof(held));
    memcpy(wanted, key->key, sizeof(wanted));
    return slot->has_key && !((held[0] ^ wanted[0]) | (held[1] ^ wanted[1]));
}

static struct cipher *cipher_for(struct sealer *sealer, uint32_t id, bool sends,
                                 const struct packet_key *key)
{
    struct cipher_slot *slot = &sealer->slots[(2 * id + sends) % CIPHER_SLOTS];

    return likely(holds_key(slot, key)) || load_key(slot, key) ? slot->cipher : NULL;
}

static void make_nonce(const struct packet_key *key, uint64_t count,
                       uint8_t nonce[CIPHER_NONCE_BYTES])
{
    uint64_t low;

    memcpy(nonce, key->iv, CIPHER_NONCE_BYTES);
    memcpy(&low, nonce, sizeof(low));
    low ^= count;
    memcpy(nonce, &low, sizeof(low));
}

uint32_t seal_take_counts(struct seal *seal, uint32_t wanted, uint64_t *first)
{
    uint64_t epoch = seal->next_count >> WIRE_EPOCH_SHIFT;
    uint32_t taken = MIN(wanted, ((epoch + 1) << WIRE_EPOCH_SHIFT) - seal->next_count);

    if (unlikely(epoch != seal->sending.epoch) &&
        (epoch > UINT32_MAX || !derive_key(seal, seal->role, epoch, &seal->sending)))
        return 0;
    *first = seal->next_count;
    seal->next_count += taken;
    return taken;
}

bool seal_encrypt(struct sealer *sealer, const struct seal *seal, struct seal_use use,
                  struct bytes head, struct bytes rest, uint8_t *out)
{
    struct cipher *cipher = cipher_for(sealer, use.id, true, &seal->sending.key);
    uint8_t nonce[CIPHER_NONCE_BYTES];

    make_nonce(&seal->sending.key, use.count, nonce);
    return cipher && cipher_seal(cipher, nonce, BYTES_OF(*use.associated), head, rest, out);
}

enum seal_verdict seal_decrypt(struct sealer *sealer, struct seal *seal, struct seal_use use,
                               struct bytes sealed, uint8_t *out)
{
    uint32_t epoch = use.count >> WIRE_EPOCH_SHIFT;
    struct epoch_key *kept = &seal->receiving[epoch % 2], *key = kept, derived;
    uint8_t nonce[CIPHER_NONCE_BYTES];

    if (!replay_is_new(&seal->window, use.count))
        return SEAL_REPLAYED;
    if (unlikely(kept->epoch != epoch)) {
        if (!derive_key(seal, seal->role == CALLER ? LISTENER : CALLER, epoch, &derived))
            return SEAL_FORGED;
        key = &derived;
    }
    struct cipher *cipher = cipher_for(sealer, use.id, false, &key->key);

    make_nonce(&key->key, use.count, nonce);
    if (!cipher || !cipher_open(cipher, nonce, BYTES_OF(*use.associated), sealed, out))
        return SEAL_FORGED;
    if (unlikely(key != kept))
        *kept = derived;
    replay_note(&seal->window, use.count, &sealer->bitmaps);
    return SEAL_OPENED;
}
