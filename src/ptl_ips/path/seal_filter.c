/* A filter that seals every packet but for hellos and resets, which prove themselves.  A packet
 * travels as the payload of a SEALED one, whose header holds only what finds the key and the count.
 * So a device can still cut a run into packets: the PSN that it counts up is the count's low part.
 *
 * Every byte must pass through the CPU at both ends, so the filter offers neither DMA nor regions.
 */
#include "base/copy.h"
#include "base/timer.h"
#include "ptl_ips/path/filter.h"
#include "ptl_ips/path/seal.h"

enum { ALIGN = 8, MOST_OPENED = 64, FIRST_OPCODE = 0xc0 };
enum { NUMBER_MASK = (1 << WIRE_EPOCH_SHIFT) - 1, CARRIED_PSN_MASK = (1 << 24) - 1 };

#define GRACE_AFTER_SHUTDOWN (2 * SECOND)

static_assert(sizeof(struct wire_sealed) + CIPHER_TAG_BYTES == WIRE_SEAL_BYTES, "all that it adds");

struct seal_filter {
    struct filter filter;
    struct sealer *sealer;
    struct ips_counters *counters;
    uint64_t stopped_at;
    bool sends_runs;    /* the device copies them at once, and more cheaply than single packets */
    uint32_t gap;       /* before each packet of a run, if the device sends that in place */
    uint32_t run_bytes; /* of sealed payload, at most */
    uint8_t *staging;
    struct hal_header headers[MOST_OPENED];
    alignas(CACHE_LINE / 4) uint8_t opened[]; /* then `staging` */
};

static struct seal_filter *seal_filter_of(struct hal *hal)
{
    return container_of(hal, struct seal_filter, filter.hal);
}

/* What the device writes in a header, or may, counts as zeroes. */
static struct hal_header associated_data(const struct hal *hal, const struct hal_header *outer)
{
    struct hal_header data = *outer;

    header_set_psn(&data, header_psn(outer), false);
    if (!hal->caps.has_cookies) {
        header_set_psn(&data, header_psn(outer) & CARRIED_PSN_MASK, false);
        memset(data.device, 0, sizeof(data.device));
        data.cookie[0] = data.cookie[1] = data.sender = 0;
        data.kdeth &= KDETH_SOFTWARE;
    }
    return data;
}

/* An endpoint that has lost the connection must be able to answer with a RESET. */
static struct hal_header outer_header(const struct seal *seal, const struct hal_header *header,
                                      uint64_t count)
{
    struct hal_header outer = { .opcode = OP_SEALED,
                                .sender = header->sender,
                                .word[WORD_CONN] = header->word[WORD_CONN],
                                .word[WORD_KEY_EPOCH] = count >> WIRE_EPOCH_SHIFT };

    header_set_psn(&outer, count & NUMBER_MASK, false);
    wire_set64(&outer, WORD_COOKIE, seal->secret.cookie);
    if (wire_draws_reset(header)) {
        outer.word[WORD_SENDER_ID] = header->word[WORD_SENDER_ID];
        wire_set64(&outer, WORD_EPID, wire_get64(header, WORD_EPID));
    }
    return outer;
}

static struct wire_sealed hidden_part(const struct hal_header *header)
{
    struct wire_sealed hidden = { .psn = header->psn,
                                  .bits = (header->kdeth & KDETH_SOFTWARE) |
                                          (uint32_t)header->opcode << SEALED_OPCODE_SHIFT };

    memcpy(hidden.words, &header->word[WORD_CONN + 1], sizeof(hidden.words));
    return hidden;
}

/* Seals @text in place, with the payload after it: to copy that there is cheaper than a second call
 * of the cipher.  Returns the bytes that this makes, or 0. */
static uint32_t seal_packet(struct seal_filter *filter, const struct seal *seal,
                            struct seal_use use, struct wire_sealed *text, const uint8_t *payload,
                            uint32_t length)
{
    uint8_t *copy = (uint8_t *)(text + 1);
    uint32_t size = sizeof(*text) + ALIGN_UP(length, ALIGN);

    if (length)
        copy_piece(copy, payload, length, (uintptr_t)payload + COPY_LEAD);
    memset(copy + length, 0, ALIGN);
    return seal_encrypt(filter->sealer, seal, use, (uint8_t *)text, size) ? size + CIPHER_TAG_BYTES
                                                                          : 0;
}

/* A hello that probes the path is made as long as a sealed packet with that much payload. */
static COLD bool send_clear(struct hal *hal, uint64_t route, const struct hal_header *header,
                            const void *payload, uint32_t length)
{
    uint8_t *staging = seal_filter_of(hal)->staging;

    if (length <= WIRE_MIN_MTU)
        return filter_send(hal, route, header, payload, length);
    memcpy(staging, payload, length);
    memset(staging + length, 0, WIRE_SEAL_BYTES);
    return filter_send(hal, route, header, staging, length + WIRE_SEAL_BYTES);
}

/* A packet that cannot be sealed is lost. */
static FLATTEN bool seal_send(struct hal *hal, uint64_t route, const struct hal_header *header,
                              const void *payload, uint32_t length)
{
    struct seal_filter *filter = seal_filter_of(hal);
    uint64_t count;

    if (unlikely(opcode_proves_itself(header->opcode)))
        return send_clear(hal, route, header, payload, length);
    struct seal *seal = filter->sealer->find(filter->sealer, header->sender);

    if (!seal || !seal_take_counts(seal, 1, &count))
        return true;
    struct hal_header outer = outer_header(seal, header, count);
    struct hal_header associated = associated_data(hal, &outer);
    struct wire_sealed *text = (void *)filter->staging;

    *text = hidden_part(header);
    uint32_t size = seal_packet(filter, seal, (struct seal_use){ header->sender, &associated },
                                text, payload, length);

    return !size || filter_send(hal, route, &outer, filter->staging, size);
}

/* Seals packets of @bulk from byte @start on, as many as one call and one key can take, and moves
 * @start past them.  False if the device had no room. */
static bool send_run(struct seal_filter *filter, struct seal *seal, uint64_t route,
                     const struct hal_bulk *bulk, uint32_t *start)
{
    uint32_t fragment = bulk->fragment + WIRE_SEAL_BYTES, length = 0;
    uint32_t left = ALIGN_UP(bulk->length - *start, bulk->fragment) / bulk->fragment;
    uint32_t room = filter->sends_runs ? filter->run_bytes / fragment : 1;
    uint64_t first = 0;
    uint32_t count = seal_take_counts(seal, MIN(MAX(left, 1), room), &first);
    const struct hal_header *header = bulk->header;
    struct hal_header outer = outer_header(seal, header, first);
    struct hal_header associated = associated_data(&filter->filter.hal, &outer);
    const struct wire_sealed hidden = hidden_part(header);

    for (uint32_t i = 0; i < count; i++, *start += bulk->fragment) {
        struct wire_sealed *text =
            (void *)(filter->staging + (size_t)(i + 1) * filter->gap + length);
        uint32_t bytes = MIN(bulk->fragment, bulk->length - *start);

        *text = hidden;
        text->psn = psn_word(header_psn(header) + *start / bulk->fragment,
                             *start + bytes == bulk->length && header_wants_ack(header));
        text->words[HAL_OFFSET_WORD - 1] += *start;
        header_set_psn(&associated, header_psn(&outer) + i, false);
        associated.word[HAL_OFFSET_WORD] = outer.word[HAL_OFFSET_WORD] + length;
        uint32_t size = seal_packet(filter, seal, (struct seal_use){ header->sender, &associated },
                                    text, bytes ? bulk->data + *start : NULL, bytes);

        count = size ? count : 0;
        length += size;
    }
    if (!count) {
        *start = bulk->length;
        return true;
    }
    struct hal *hal = &filter->filter.hal, *device = filter->filter.inner;
    struct hal_bulk run = { &outer, filter->staging, length, fragment, 0 };

    if (filter->gap)
        return device->ops->send_in_place(device, route, &run, filter->staging);
    return filter->sends_runs ? filter_send_bulk(hal, route, &run)
                              : filter_send(hal, route, &outer, filter->staging, length);
}

/* If room runs out after the first run, the rest count as lost. */
static FLATTEN bool seal_send_bulk(struct hal *hal, uint64_t route, const struct hal_bulk *bulk)
{
    struct seal_filter *filter = seal_filter_of(hal);
    struct seal *seal = filter->sealer->find(filter->sealer, bulk->header->sender);
    uint32_t start = 0;

    if (seal && !send_run(filter, seal, route, bulk, &start))
        return false;
    while (seal && start < bulk->length && send_run(filter, seal, route, bulk, &start))
        continue;
    return true;
}

static struct hal_header inner_header(const struct seal *seal, const struct hal_header *outer,
                                      const uint8_t *opened)
{
    struct wire_sealed hidden;

    memcpy(&hidden, opened, sizeof(hidden));
    struct hal_header header = { .opcode = FIRST_OPCODE | hidden.bits >> SEALED_OPCODE_SHIFT,
                                 .psn = hidden.psn,
                                 .kdeth = hidden.bits & KDETH_SOFTWARE,
                                 .sender = outer->sender,
                                 .word[WORD_CONN] = outer->word[WORD_CONN] };

    header_set_cookie(&header, seal->secret.cookie);
    memcpy(&header.word[WORD_CONN + 1], hidden.words, sizeof(hidden.words));
    return header;
}

/* Rewrites @packet with its @header, and its payload at @out.  False if it is not to be used. */
static bool open_packet(struct seal_filter *filter, struct hal_packet *packet,
                        struct hal_header *header, uint8_t *out)
{
    struct hal_header outer = associated_data(&filter->filter.hal, packet->header);
    struct seal *seal = filter->sealer->find(filter->sealer, outer.word[WORD_CONN]);
    struct seal_use use = { outer.word[WORD_CONN], &outer };
    enum seal_verdict verdict = SEAL_FORGED;

    if (!seal || wire_get64(&outer, WORD_COOKIE) != seal->secret.cookie) {
        filter->counters->strays++;
        return false;
    }
    if (packet->length >= WIRE_SEAL_BYTES && packet->length % ALIGN == 0 &&
        packet->length <= filter->filter.hal.caps.mtu + WIRE_SEAL_BYTES &&
        header_psn(&outer) <= NUMBER_MASK)
        verdict = seal_decrypt(filter->sealer, seal, use,
                               (struct bytes){ packet->payload, packet->length }, out);
    if (unlikely(verdict != SEAL_OPENED)) {
        filter->counters->replays += verdict == SEAL_REPLAYED;
        filter->counters->forgeries += verdict == SEAL_FORGED;
        return false;
    }
    *header = inner_header(seal, &outer, out);
    packet->header = header;
    packet->payload = out + sizeof(struct wire_sealed);
    packet->length -= WIRE_SEAL_BYTES;
    return true;
}

/* Of what is not sealed, only a hello is received as it is.  The device's word on any other header,
 * such as that its payload was lost, does not make that header genuine. */
static COLD void screen_packet(struct seal_filter *filter, struct hal_packet *packet)
{
    if (packet->status == HAL_BOUNCED || packet->status == HAL_DAMAGED)
        return;
    if (packet->status != HAL_RECEIVED) {
        packet->status = HAL_BAD_HEADER;
    } else if (!opcode_is_handshake(packet->header->opcode)) {
        packet->status = HAL_UNOPENED;
        filter->counters->forgeries += packet->header->opcode != OP_RESET;
    } else if (packet->length > WIRE_MIN_MTU + WIRE_SEAL_BYTES) {
        packet->length -= WIRE_SEAL_BYTES;
    } else {
        packet->length = MIN(packet->length, WIRE_MIN_MTU);
    }
}

static FLATTEN unsigned seal_receive(struct hal *hal, struct hal_packet *packets, unsigned max)
{
    struct seal_filter *filter = seal_filter_of(hal);
    unsigned count = filter_receive(hal, packets, MIN(max, MOST_OPENED));
    uint8_t *out = filter->opened;

    if (!count)
        sealer_work_ahead(filter->sealer);
    for (unsigned i = 0; i < count; i++) {
        struct hal_packet *packet = &packets[i];

        if (unlikely(packet->status != HAL_RECEIVED || packet->header->opcode != OP_SEALED))
            screen_packet(filter, packet);
        else if (likely(open_packet(filter, packet, &filter->headers[i], out)))
            out += sizeof(struct wire_sealed) + ALIGN_UP(packet->length, WIRE_RECORD_ALIGN);
        else
            packet->status = HAL_UNOPENED;
    }
    return count;
}

/* A process that lives on after libcrypto's shutdown would wait for ever. */
static unsigned seal_service(struct hal *hal, uint64_t now)
{
    struct seal_filter *filter = seal_filter_of(hal);

    sealer_service(filter->sealer, now);
    if (!crypto_is_stopped())
        return filter_service(hal, now);
    filter->stopped_at = filter->stopped_at ? filter->stopped_at : now;
    if (now - filter->stopped_at < GRACE_AFTER_SHUTDOWN)
        return filter_service(hal, now);
    log_warning("the program has shut down libcrypto, which PSM2_KEY_FILE needs: close the "
                "endpoints before OPENSSL_cleanup() or exit()");
    return HAL_EVENT_DEAD;
}

struct hal *seal_wrap(struct hal *inner, struct sealer *sealer, struct ips_counters *counters)
{
    const struct hal_caps *device = &inner->caps;
    bool sends_runs = device->has_costly_sends && !device->has_dma &&
                      WIRE_SEAL_BYTES % device->granule == 0 && device->burst >= device->short_mtu;
    uint32_t room = device->short_mtu / ALIGN * ALIGN;
    uint32_t opened_bytes = MOST_OPENED * ALIGN_UP(room, WIRE_RECORD_ALIGN);
    uint32_t run_bytes = sends_runs ? device->burst : room;
    uint32_t gap = sends_runs && inner->ops->send_in_place ? sizeof(struct hal_header) : 0;
    uint32_t staging_bytes = run_bytes + run_bytes / WIRE_SEAL_BYTES * gap;
    struct seal_filter *filter =
        filter_create(inner, sizeof(*filter) + opened_bytes + staging_bytes);

    if (!filter)
        return NULL;
    struct hal_caps *caps = &filter->filter.hal.caps;

    filter->sealer = sealer;
    filter->counters = counters;
    filter->sends_runs = sends_runs;
    filter->staging = filter->opened + opened_bytes;
    filter->gap = gap;
    filter->run_bytes = run_bytes;
    caps->mtu = caps->short_mtu = room - WIRE_SEAL_BYTES;
    caps->burst = run_bytes / room * caps->mtu;
    caps->has_dma = caps->has_regions = caps->has_bounces = caps->has_short_headers = false;
    filter->filter.ops.send = seal_send;
    filter->filter.ops.send_bulk = seal_send_bulk;
    filter->filter.ops.receive = seal_receive;
    filter->filter.ops.service = seal_service;
    return &filter->filter.hal;
}
