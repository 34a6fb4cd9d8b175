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
    explicit_bzero(sealer->forecasts, sizeof(sealer->forecasts));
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

/* Compared whole, so that the time tells only whether they are the same. */
static ALWAYS_INLINE bool are_same(const void *one, const void *other, size_t size)
{
    uint32_t difference = 0, words[2];

    for (size_t at = 0; at < size; at += sizeof(words[0])) {
        memcpy(&words[0], (const uint8_t *)one + at, sizeof(words[0]));
        memcpy(&words[1], (const uint8_t *)other + at, sizeof(words[1]));
        difference |= words[0] ^ words[1];
    }
    return !difference;
}

static bool begin_message(struct cipher *cipher, const struct packet_key *key,
                          const struct hal_header *associated, bool sends)
{
    uint8_t nonce[CIPHER_NONCE_BYTES];
    uint64_t low;

    memcpy(nonce, key->iv, sizeof(nonce));
    memcpy(&low, nonce, sizeof(low));
    low ^= wire_sealed_count(associated);
    memcpy(nonce, &low, sizeof(low));
    return cipher_begin(cipher, nonce, BYTES_OF(*associated), sends);
}

/* A slot serves one direction, so only that one's forecast can have begun in it.  NULL on failure.
 */
static struct cipher *begin_packet(struct sealer *sealer, struct seal_use use, bool sends,
                                   const struct packet_key *key)
{
    struct cipher_slot *slot = &sealer->slots[(2 * use.id + sends) % CIPHER_SLOTS];
    struct forecast *forecast = &sealer->forecasts[sends];
    bool is_begun = forecast->is_begun && are_same(&forecast->key, key, sizeof(*key)) &&
                    are_same(&forecast->associated, use.associated, sizeof(*use.associated));

    forecast->is_begun = false;
    if (is_begun)
        return forecast->cipher;
    forecast->cipher = NULL;
    if (!(likely(slot->has_key && are_same(slot->key, key->key, sizeof(slot->key))) ||
          load_key(slot, key)) ||
        !begin_message(slot->cipher, key, use.associated, sends))
        return NULL;
    *forecast = (struct forecast){ slot->cipher, *key, *use.associated, false };
    return slot->cipher;
}

/* A forecast past the end of an epoch fits no packet. */
NOINLINE void sealer_work_ahead(struct sealer *sealer)
{
    for (unsigned sends = 0; sends < ARRAY_SIZE(sealer->forecasts); sends++) {
        struct forecast *next = &sealer->forecasts[sends];

        if (!next->cipher || next->is_begun)
            continue;
        header_set_psn(&next->associated, header_psn(&next->associated) + 1, false);
        next->is_begun = begin_message(next->cipher, &next->key, &next->associated, sends);
        next->cipher = next->is_begun ? next->cipher : NULL;
    }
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
                  uint8_t *text, size_t length)
{
    struct cipher *cipher = begin_packet(sealer, use, true, &seal->sending.key);

    return cipher && cipher_seal(cipher, text, length);
}

enum seal_verdict seal_decrypt(struct sealer *sealer, struct seal *seal, struct seal_use use,
                               struct bytes sealed, uint8_t *out)
{
    uint64_t count = wire_sealed_count(use.associated);
    uint32_t epoch = count >> WIRE_EPOCH_SHIFT;
    struct epoch_key *kept = &seal->receiving[epoch % 2], *key = kept, derived;

    if (!replay_is_new(&seal->window, count))
        return SEAL_REPLAYED;
    if (unlikely(kept->epoch != epoch)) {
        if (!derive_key(seal, seal->role == CALLER ? LISTENER : CALLER, epoch, &derived))
            return SEAL_FORGED;
        key = &derived;
    }
    struct cipher *cipher = begin_packet(sealer, use, false, &key->key);

    if (!cipher || !cipher_open(cipher, sealed, out))
        return SEAL_FORGED;
    if (unlikely(key != kept))
        *kept = derived;
    replay_note(&seal->window, count, &sealer->bitmaps);
    return SEAL_OPENED;
}
