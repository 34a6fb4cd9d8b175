/* One seed's run: a few members exchange messages while faults strike, until the calm.  After it
 * there are no faults but links that stay narrow, or down beside a first that works.  Everything
 * must then finish. */
#pragma once

#include "base/random.h"
#include "world/node.h"

enum { MAX_MEMBERS = 4, LEAST_MESSAGES = 200, MAX_MESSAGES = 280, MAX_EPISODES = 8 };
enum { MAX_RECEIVES = 2 * MAX_MESSAGES };

/* Each strikes single packets or allocations, at a rate that the seed picks. */
#define RANDOM_FAULTS(X) \
    X(lost)              \
    X(burst)             \
    X(doubled)           \
    X(reordered)         \
    X(delayed)           \
    X(damaged)           \
    X(refused)           \
    X(emptied)           \
    X(congested)         \
    X(bad_tid)           \
    X(no_memory)

/* Each strikes a member for a while. */
#define EPISODES(X) \
    X(partition)    \
    X(deafness)     \
    X(rejection)    \
    X(stall)        \
    X(famine)       \
    X(full_device)  \
    X(no_regions)   \
    X(device_reset) \
    X(new_routes)   \
    X(link_down)    \
    X(link_narrow)  \
    X(link_slow)    \
    X(rail_death)   \
    X(disconnect)   \
    X(crash)        \
    X(close)        \
    X(device_death)

enum fault {
#define X(name) FAULT_##name,
    RANDOM_FAULTS(X) EPISODES(X)
#undef X
        FAULTS,
    FIRST_EPISODE = FAULT_partition,
    FIRST_BREAK = FAULT_disconnect, /* from here on they end connections */
};

extern const char *const fault_names[FAULTS];

/* What the meddler adds, in a run with a key. */
#define MEDDLERS_TRICKS(X) \
    X(altered) X(replayed) X(reflected) X(misdirected) X(forged) X(reset) X(bounced) X(refused)

enum trick {
#define X(name) TRICK_##name,
    MEDDLERS_TRICKS(X)
#undef X
        TRICKS
};

extern const char *const trick_names[TRICKS];

/* Over all the seeds of a program's run. */
struct totals {
    uint64_t messages, delivered, bytes, packets, expected_packets, pieces;
    uint64_t faults[FAULTS], tricks[TRICKS];
    struct ips_counters counters;
};

/* Between a member's rail and the network. */
struct cable {
    uint64_t delay;
    uint64_t mute_until, deaf_until, narrow_until, slow_until;
    uint32_t narrow_mtu;
    uint64_t slow_delay;
};

struct member {
    struct node node;
    struct node_spec spec;
    struct run *run;
    unsigned index;
    unsigned life;   /* counts restarts */
    bool is_leaving; /* or gone: its user makes no calls */
    unsigned receivers_at_work;
    uint64_t unexpected_budget;
    uint32_t quota_grant;
    uint64_t mute_until, deaf_until, rejects_until;
    struct cable cables[HAL_MAX_RAILS];
    uint32_t handled; /* active messages */
};

enum send_style { MESSAGE_PLAIN, MESSAGE_SYNCHRONOUS, MESSAGE_ACTIVE };

struct message {
    uint8_t from, to, kind;
    uint32_t length;
    uint8_t *buffer;

    /* The connection that it was sent on. */
    unsigned sender_life, receiver_life;
    struct peer *peer;
    uint32_t session;

    bool is_sent, is_matched, is_delivered;
    enum status send_error, receive_error;
    uint32_t rank; /* of its receive or its handling, at its receiver */
};

struct receive {
    struct request *request; /* NULL once complete */
    uint8_t *buffer;
    uint32_t length;
};

/* Works through the messages of one direction of a pair: sending them, or posting their receives.
 */
struct actor {
    struct event event;
    struct run *run;
    uint8_t from, to;
    bool sends;
    unsigned next;
    uint64_t pace, timeout;
};

struct episode {
    struct event event;
    struct run *run;
    enum fault fault;
    unsigned member;
    uint64_t duration;
};

struct run {
    struct world world;
    uint64_t random;
    bool traces, is_sealed;
    bool favours_links; /* it lasts long enough for them to fail and return under traffic */
    struct totals *totals;

    struct member members[MAX_MEMBERS];
    unsigned member_count;
    uint64_t start, span, calm; /* most messages are sent within `span` of the start */

    struct message messages[MAX_MESSAGES];
    struct receive receives[MAX_RECEIVES];
    unsigned message_count, receive_count;
    struct actor actors[MAX_MEMBERS * MAX_MEMBERS * 2];
    unsigned actor_count;
    size_t arena_used;

    uint32_t rates[FIRST_EPISODE]; /* in 1024 */
    uint32_t burst_left;
    uint64_t famine_until;
    bool spares_memory;
    struct episode episodes[MAX_EPISODES];
    unsigned breaks[MAX_MEMBERS][MAX_MEMBERS]; /* that the pair's connections have suffered */
    unsigned bad_tids[MAX_MEMBERS]; /* each of which may fail one message of that sender's */
};

static inline uint64_t pick_below(struct run *run, uint64_t limit)
{
    return (__uint128_t)random_next(&run->random) * limit >> 64;
}

static inline bool one_in(struct run *run, uint64_t n)
{
    return !pick_below(run, n);
}

/* Each power of two between the limits is as likely as any other. */
uint64_t pick_scaled(struct run *run, uint64_t least, uint64_t most);

#define PICK(run, ...) \
    ((const uint32_t[]){ __VA_ARGS__ })[pick_below(run, sizeof((uint32_t[]){ __VA_ARGS__ }) / 4)]

PRINTF_LIKE(2, 3) void trace(const struct run *run, const char *format, ...);

/* run.c */
void run_seed(uint64_t seed, bool traces, bool is_sealed, struct totals *totals);
void member_open(struct member *member);
void member_close(struct member *member);

/* scenario.c */
void scenario_choose(struct run *run);

/* faults.c */
struct member *member_at(struct run *run, uint64_t locator);
void faults_start(struct run *run);

/* cables.c */

/* For the episodes of a single link. */
enum fault cables_choose_fault(struct run *run);
uint64_t cables_choose_duration(struct run *run);
void cables_strike(struct episode *episode, struct member *member);

/* The fault that stops @packet, or FAULTS; and how much later it arrives. */
enum fault cables_fault(struct run *run, const struct packet *packet);
uint64_t cables_delay(struct run *run, const struct packet *packet);

/* meddler.c */
void meddler_start(struct run *run);
void meddler_see(struct run *run, const struct packet *packet, uint64_t delay);
void meddler_stop(void);

/* workload.c */
void workload_start(struct run *run);
void workload_after_pass(struct node *node);
void workload_withdraw_receives(struct run *run);

/* ledger.c: the buffers, and the checks on what becomes of messages. */
uint8_t *ledger_take_buffer(struct run *run, uint32_t length);
void ledger_note_sent(struct run *run, struct message *message, enum status error);
void ledger_note_received(struct member *member, struct receive *receive,
                          const struct ptl_msg *status);
void ledger_note_handled(struct member *member, const struct ptl_msg *status);
void ledger_audit(struct run *run);

/* A tag has its message's number plus 1 below its sender's index. */
static inline struct envelope message_envelope(const struct run *run, const struct message *message)
{
    return (struct envelope){ message - run->messages + 1, message->from, message->length };
}
