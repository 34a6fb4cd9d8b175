/* Two nodes, a and b, on a scripted link, with a log of all that they say (see world/describe.h).
 *
 * A test may change `specs` before it calls rig_open() or rig_connect().  Teardown closes the
 * nodes, and fails the test if a rule of its script was never used or anything has leaked. */
#pragma once

#include "world/describe.h"
#include "world/node.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum side { A, B, SIDES };

enum { RIG_LOG_BYTES = 256 * KIB, RIG_MAX_RULES = 16, RIG_ALWAYS = INT32_MAX };

/* Each but the first shows in the log. */
enum fate {
    FATE_NONE,
    FATE_LOST,
    FATE_DOUBLED,
    FATE_LATE, /* by RIG_LATENESS */
    FATE_DAMAGED,
    FATE_BAD_HEADER,
    FATE_PAYLOAD_LOST,
    FATE_BAD_TID,
    FATE_CONGESTED,
    FATE_REJECTED, /* by a firewall that says the port is closed */
};

#define RIG_LATENESS (50 * MICROSECOND)

struct rule {
    const char *pattern;
    enum fate fate;
    unsigned times;
    bool was_used;
    void (*edit)(struct packet *packet); /* optional */
};

/* A send or a receive, with a buffer that has a guard on each side. */
struct rig_request {
    struct list link;
    struct request *handle; /* NULL once complete */
    uint8_t *block, *buffer;
    uint32_t length;
    bool is_send;
    enum side side; /* of a receive */
    enum status error;
    uint32_t key;       /* the tag: messages are numbered from 0 as they are sent */
    uint32_t received;  /* bytes */
    uint64_t completed; /* when */
};

struct rig {
    struct node nodes[SIDES];
    struct node_spec specs[SIDES];
    struct world world;
    struct rule rules[RIG_MAX_RULES];
    unsigned rule_count;
    struct list history; /* a copy of each packet as it left, with the time in arrival.timer.due */
    struct list requests;
    uint32_t next_key;
    size_t blocks_before;
    struct text log;
    char log_text[RIG_LOG_BYTES];
};

/* Gives both sides this personality, in place of personality_udp(). */
void rig_use(struct rig *rig, struct personality personality);

/* Opens the nodes that are not open. */
void rig_open(struct rig *rig);

/* Opens the nodes, has a connect to b, and empties the log. */
void rig_connect(struct rig *rig);

/* Starts to connect @side to the other. */
void rig_call(struct rig *rig, enum side side);

/* Has @side end the connection, as a forced disconnect does. */
void rig_disconnect(struct rig *rig, enum side side);

/* Crashes @side and opens it again.  The low bits of @seed are its epid's incarnation. */
void rig_restart(struct rig *rig, enum side side, uint64_t seed);

/* @side's address for the other, and its counters. */
struct peer *rig_peer(struct rig *rig, enum side side);
const struct ips_counters *rig_counters(struct rig *rig, enum side side);

/* The next @times packets whose description starts with the words of @pattern meet @fate. */
struct rule *rig_script(struct rig *rig, const char *pattern, enum fate fate, unsigned times);
void rig_lose_once(struct rig *rig, const char *pattern);
void rig_edit_once(struct rig *rig, const char *pattern, void (*edit)(struct packet *packet));
void rig_end_script(struct rig *rig);

void rig_run(struct rig *rig, uint64_t duration);

/* The same, and empties the log, which holds only so much. */
void rig_run_unlogged(struct rig *rig, uint64_t duration);

/* Until nothing is due for half a second.  The clock stops at the last event. */
void rig_run_until_idle(struct rig *rig);

/* All that was sent since the log was last read, joined by "; ".  Good until the next packet. */
const char *rig_log(struct rig *rig);

/* Over the whole test: how many packets fit @pattern, and the one of them at @index. */
unsigned rig_count(struct rig *rig, const char *pattern);
struct packet *rig_packet(struct rig *rig, const char *pattern, unsigned index);
uint64_t rig_time_of(struct rig *rig, const char *pattern, unsigned index);

/* Sends a copy of @packet, past the script and the log. */
void rig_replay(struct rig *rig, const struct packet *packet);

/* A receive takes any message.  Large buffers start on a page, plus rig_receive_at()'s @offset. */
struct rig_request *rig_send(struct rig *rig, enum side side, uint32_t length);
struct rig_request *rig_send_synchronously(struct rig *rig, enum side side, uint32_t length);
struct rig_request *rig_send_at(struct rig *rig, enum side side, uint32_t length,
                                enum completion_level level);
struct rig_request *rig_receive(struct rig *rig, enum side side, uint32_t length);
struct rig_request *rig_receive_at(struct rig *rig, enum side side, uint32_t length,
                                   uint32_t offset);

/* The same, but it names the other side as its source. */
struct rig_request *rig_receive_from_peer(struct rig *rig, enum side side, uint32_t length);
struct rig_request *rig_receive_matching(struct rig *rig, enum side side, uint32_t length,
                                         struct pattern pattern);

/* Posts a receive at b and its send at a, and returns the receive. */
struct rig_request *rig_transfer(struct rig *rig, uint32_t length);

/* Every request has completed without error, and each side got its messages whole and in order. */
void rig_assert_delivered(struct rig *rig);

/* Runs until idle.  Then the log must be @expected, and all must have been delivered. */
#define rig_assert_conversation(rig, expected)       \
    do {                                             \
        rig_run_until_idle(rig);                     \
        assert_string_equal(rig_log(rig), expected); \
        rig_assert_delivered(rig);                   \
    } while (0)

int rig_setup(void **state);
int rig_teardown(void **state);
void rig_register(const char *name, const struct CMUnitTest *tests, size_t count);

#define RIG_TEST(name) cmocka_unit_test_setup_teardown(name, rig_setup, rig_teardown)

/* Ends a file of cases, and adds them to the program. */
#define RIG_GROUP(name, ...)                                      \
    __attribute__((constructor)) static void register_group(void) \
    {                                                             \
        static const struct CMUnitTest tests[] = { __VA_ARGS__ }; \
                                                                  \
        rig_register(name, tests, ARRAY_SIZE(tests));             \
    }

/* Within the rig: */
void rig_reap(struct node *node);
void rig_free_requests(struct rig *rig);
