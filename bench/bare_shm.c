/* The limit within a host: a ring of cache lines, and for what does not fit in one, a ring of
 * chunks that both ends copy at once. BARE_STREAMING in the environment selects non-temporal
 * stores.
 */
#include "backend.h"
#include "bare.h"
#include "meeting.h"

#include <assert.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum { SLOTS = 64, INLINE_SIZE = 56, CHUNK_SIZE = 32 << 10 };

struct slot {
    _Alignas(64) _Atomic uint64_t number; /* counts from 1; publishes the data and the chunk */
    char data[INLINE_SIZE];
};

struct ring {
    struct slot slots[SLOTS];
    OWN_LINE _Atomic uint64_t consumed;
    _Alignas(4096) char chunks[SLOTS][CHUNK_SIZE];
};
static_assert(2 * sizeof(struct ring) <= MEETING_SPACE_SIZE, "a ring each way");

static int my_side;
static bool non_temporal;
static struct ring *out, *in;
static uint64_t sent, known_consumed, received;

int backend_start(int side)
{
    non_temporal = getenv("BARE_STREAMING") != NULL;
    return my_side = side;
}

void backend_connect(void)
{
    struct ring *rings = meeting_space();

    out = &rings[my_side];
    in = &rings[!my_side];
}

const char *backend_identity(void)
{
    return non_temporal ? "a shared ring, non-temporal stores" : "a shared ring";
}

static void fill_chunk(char *chunk, const char *data, size_t size)
{
#ifdef __SSE2__
    if (non_temporal && size % sizeof(__m128i) == 0) {
        for (size_t at = 0; at < size; at += sizeof(__m128i))
            _mm_stream_si128((__m128i *)(chunk + at),
                             _mm_loadu_si128((const __m128i *)(data + at)));
        _mm_sfence();
        return;
    }
#endif
    memcpy(chunk, data, size);
}

static void send_piece(const char *data, size_t size)
{
    struct slot *slot = &out->slots[sent % SLOTS];

    while (sent - known_consumed == SLOTS)
        known_consumed = atomic_load_explicit(&out->consumed, memory_order_acquire);
    if (size <= INLINE_SIZE)
        memcpy(slot->data, data, size);
    else
        fill_chunk(out->chunks[sent % SLOTS], data, size);
    atomic_store_explicit(&slot->number, ++sent, memory_order_release);
}

static void receive_piece(char *data, size_t size)
{
    struct slot *slot = &in->slots[received % SLOTS];

    while (atomic_load_explicit(&slot->number, memory_order_acquire) != received + 1)
        continue;
    memcpy(data, size <= INLINE_SIZE ? slot->data : in->chunks[received % SLOTS], size);
    atomic_store_explicit(&in->consumed, ++received, memory_order_release);
}

void backend_send(uint32_t tag, const void *data, size_t size)
{
    const char *rest = data;

    (void)tag;
    for (; size > CHUNK_SIZE; rest += CHUNK_SIZE, size -= CHUNK_SIZE)
        send_piece(rest, CHUNK_SIZE);
    send_piece(rest, size);
}

void bare_receive(void *data, size_t size)
{
    char *rest = data;

    for (; size > CHUNK_SIZE; rest += CHUNK_SIZE, size -= CHUNK_SIZE)
        receive_piece(rest, CHUNK_SIZE);
    receive_piece(rest, size);
}
