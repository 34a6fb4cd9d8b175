/* Contexts of the modelled adapter, and packets between them, with no protocol on top. */
#pragma once

#include "base/system.h"
#include "hal_gen1/gen1.h"

#include <setjmp.h>
#include <stdarg.h>
#include <sys/types.h>

#include <cmocka.h>
#undef fail

enum { OPCODE_EAGER = 0xc1, OPCODE_EXPECTED = 0xc2, LARGEST = 256 * KIB, END_BATCH = 5 };

/* A context, and the way to its peer. */
struct end {
    struct hal *hal;
    uint64_t peer, route;
    unsigned events; /* all that service() has reported */
    struct hal_packet received[END_BATCH];
    unsigned received_count, received_used;
};

/* Opens a context with the settings in the environment. */
void end_open(struct end *end);
void end_aim(struct end *end, uint64_t peer);
void end_close(struct end *end);

/* Two contexts in this process, aimed at each other. */
void pair_open(struct end *a, struct end *b);
void pair_close(struct end *a, struct end *b);

/* Runs @body in a process of its own, with a context that is aimed at @end, which must be open. */
pid_t peer_start(const struct end *end, void (*body)(struct end *), uint64_t *locator);
void peer_finish(pid_t peer);

uint64_t deadline(void);

/* One turn of a wait: looks after the device and yields.  Fails the test after @limit. */
void end_idle(struct end *end, uint64_t limit);

/* The next packet, valid until the next call; NULL if none has come. */
const struct hal_packet *end_poll(struct end *end);
const struct hal_packet *end_await(struct end *end);
void end_await_events(struct end *end, unsigned events);
void end_await_release(struct end *end);

/* Every bit of a header that is the engine's follows from @id, and so does pattern(). */
struct hal_header header_for(uint32_t id);
const uint8_t *pattern(uint32_t id); /* LARGEST bytes, at any alignment */
void assert_packet(const struct hal_packet *packet, uint32_t id, uint32_t length);

bool end_try_send(struct end *end, uint32_t id, uint32_t length);
void end_send(struct end *end, uint32_t id, uint32_t length);
void end_expect(struct end *end, uint32_t id, uint32_t length);

/* Sends @count packets each way, one at a time, and checks that none is lost. */
void pair_check(struct end *a, struct end *b, unsigned count);

/* Sends bytes @offset to @offset + @length of pattern(@id), from PSN @sequence. */
void end_send_expected(struct end *end, const struct hal_region *region, uint32_t id,
                       uint32_t offset, uint32_t length, uint32_t sequence, uint32_t fragment);

uint8_t *pages_map(size_t length);

/* Has the model cause @event on the adapter of @end. */
void inject(const struct end *end, const char *event);

struct cases {
    const struct CMUnitTest *tests;
    size_t count;
};

extern const struct cases traffic_cases, region_cases, queue_cases, recovery_cases, open_cases,
    sharing_cases, freeze_cases, store_cases;
