/* Matching, against a model of two arrays that are searched from the start. */
#include "support/rig.h"

#include <limits.h>
#include <stdlib.h>

enum { DEEPEST = 700, MOST_SELECTORS = 24, PHASES = 8, PHASE_STEPS = 2500, SEEDS = 3 };

struct message {
    struct peer *source;
    struct envelope envelope;
    uint64_t serial; /* its data */
};

struct receive {
    struct pattern pattern;
    struct request *request;
    uint64_t *buffer;
};

struct scenario {
    unsigned selectors;
    unsigned tags;      /* values that each word of a tag takes */
    bool lacks_memory;  /* for tables, half of the time */
    bool fills_indexes; /* which the test then checks that it has done */
};

static struct model {
    struct scenario scenario;
    uint64_t random, serial;
    struct selector selectors[MOST_SELECTORS];
    struct message messages[DEEPEST];
    struct receive receives[DEEPEST];
    unsigned message_count, receive_count;
    struct pool buffers;
    bool saw_overflow, saw_eviction;
    unsigned refusals;
} model;

static struct rig rig;

static uint32_t below(uint32_t bound)
{
    return random_below(&model.random, bound);
}

static bool fits(const struct pattern *pattern, const struct message *message)
{
    return (pattern->low & pattern->low_mask) == (message->envelope.low & pattern->low_mask) &&
           (pattern->high & pattern->high_mask) == (message->envelope.high & pattern->high_mask) &&
           (pattern->source == NULL || pattern->source == message->source);
}

/* The position of the oldest that fits, or the count if none does. */
static unsigned find_message(const struct pattern *pattern)
{
    unsigned at = 0;

    while (at < model.message_count && !fits(pattern, &model.messages[at]))
        at++;
    return at;
}

static unsigned find_receive(const struct message *message)
{
    unsigned at = 0;

    while (at < model.receive_count && !fits(&model.receives[at].pattern, message))
        at++;
    return at;
}

static struct message take_message(unsigned at)
{
    struct message *slot = &model.messages[at], taken = *slot;

    memmove(slot, slot + 1, (--model.message_count - at) * sizeof(*slot));
    return taken;
}

static struct receive take_receive(unsigned at)
{
    struct receive *slot = &model.receives[at], taken = *slot;

    memmove(slot, slot + 1, (--model.receive_count - at) * sizeof(*slot));
    return taken;
}

/* Each word takes few values, which differ in bits all over it. */
static uint32_t random_word(void)
{
    return (uint32_t)mix64(below(model.scenario.tags));
}

static struct message random_message(void)
{
    struct message message = { rig.peers[below(RIG_PEERS)], { .length = sizeof(uint64_t) }, 0 };

    message.envelope.low = (uint64_t)random_word() << 32;
    message.envelope.low |= random_word();
    message.envelope.high = random_word();
    return message;
}

/* Wide wildcards would keep both queues short, so every selector compares at least one word. */
static struct selector random_selector(void)
{
    uint32_t masks[3];

    for (unsigned i = 0; i < 3; i++)
        masks[i] = below(2) ? UINT32_MAX : below(2) ? (uint32_t)random_next(&model.random) : 0;
    masks[below(3)] = UINT32_MAX;
    return (struct selector){ (uint64_t)masks[1] << 32 | masks[0], masks[2], below(2) };
}

/* If @aimed, it fits a message that waits.  Bits that are not selected are noise. */
static struct pattern random_pattern(bool aimed)
{
    struct selector selector = model.selectors[below(model.scenario.selectors)];
    struct message like = aimed && model.message_count ? model.messages[below(model.message_count)]
                                                       : random_message();
    uint64_t noise = random_next(&model.random);

    if (aimed && !below(50))
        selector = (struct selector){ .by_source = below(2) };
    return (struct pattern){ selector.by_source ? like.source : NULL,
                             like.envelope.low ^ (noise & ~selector.low),
                             selector.low,
                             like.envelope.high ^ ((uint32_t)noise & ~selector.high),
                             selector.high,
                             KIND_TAGGED };
}

static void aim_at(struct message *message, const struct pattern *pattern)
{
    message->envelope.low ^= (message->envelope.low ^ pattern->low) & pattern->low_mask;
    message->envelope.high ^= (message->envelope.high ^ pattern->high) & pattern->high_mask;
    if (pattern->source)
        message->source = pattern->source;
}

static uint64_t *new_buffer(void)
{
    uint64_t *buffer = pool_get(&model.buffers);

    if (!buffer)
        abort(); /* the pool was stocked for the deepest queue */
    return buffer;
}

static void expect_match(struct receive receive, struct message message)
{
    struct ptl_msg msg = rig_reap(&rig, receive.request);

    assert_int_equal(msg.status, STATUS_OK);
    assert_memory_equal(receive.buffer, &message.serial, sizeof(message.serial));
    assert_ptr_equal(msg.peer, message.source);
    assert_int_equal(msg.tag.low, message.envelope.low);
    assert_int_equal(msg.tag.high, message.envelope.high);
    pool_put(&model.buffers, receive.buffer);
}

static void expect_withdrawn(struct receive receive, enum status error)
{
    assert_int_equal(rig_reap(&rig, receive.request).status, error);
    pool_put(&model.buffers, receive.buffer);
}

static void arrive(bool aimed)
{
    struct message message = random_message();

    if (aimed && model.receive_count)
        aim_at(&message, &model.receives[below(model.receive_count)].pattern);
    message.serial = ++model.serial;
    unsigned at = find_receive(&message);

    if (at == model.receive_count && model.message_count == DEEPEST)
        return;
    assert_true(ptl_up_message(message.source, message.envelope, &message.serial, KIND_TAGGED));
    if (at < model.receive_count)
        expect_match(take_receive(at), message);
    else
        model.messages[model.message_count++] = message;
}

static void post(bool aimed)
{
    struct receive receive = { .pattern = random_pattern(aimed) };
    unsigned at = find_message(&receive.pattern);

    if (at == model.message_count && model.receive_count == DEEPEST)
        return;
    receive.buffer = new_buffer();
    receive.request =
        receive_tagged(&rig.mq, receive.pattern, receive.buffer, sizeof(uint64_t), NULL);
    if (at < model.message_count)
        expect_match(receive, take_message(at));
    else
        model.receives[model.receive_count++] = receive;
}

static void probe(bool aimed, bool claim)
{
    struct pattern pattern = random_pattern(aimed);
    struct request *found = mq_find_unexpected(&rig.mq, &pattern);
    unsigned at = find_message(&pattern);

    assert_int_equal(found != NULL, at < model.message_count);
    if (!found)
        return;
    assert_memory_equal(found->msg.buffer, &model.messages[at].serial, sizeof(uint64_t));
    if (!claim)
        return;
    struct receive receive = { pattern, found, new_buffer() };
    struct message message = take_message(at);

    mq_claim(found);
    assert_ptr_not_equal(mq_find_unexpected(&rig.mq, &pattern), found);
    mq_receive_probed(found, (struct buffer){ receive.buffer, sizeof(uint64_t), NULL }, NULL);
    expect_match(receive, message);
}

static void cancel(void)
{
    struct receive receive = take_receive(below(model.receive_count));

    mq_withdraw(receive.request, STATUS_OK);
    expect_withdrawn(receive, STATUS_OK);
}

static void lose_and_regain(unsigned peer)
{
    rig_lose(&rig, peer);
    for (unsigned at = 0; at < model.receive_count;) {
        if (model.receives[at].pattern.source == rig.peers[peer])
            expect_withdrawn(take_receive(at), STATUS_UNREACHABLE);
        else
            at++;
    }
    rig_connect(&rig, peer);
}

/* Even phases deepen the queues, and odd ones drain them. */
static void act(unsigned phase)
{
    static const unsigned arrivals_of_80[] = { 70, 40, 10, 40, 40, 40, 40, 40 };
    bool aimed = below(100) < (phase % 2 ? 98 : 15);
    unsigned action = below(100);

    if (action < arrivals_of_80[phase % ARRAY_SIZE(arrivals_of_80)]) {
        if (phase % 2 == 0 || model.receive_count || !below(8))
            arrive(aimed);
    } else if (action < 80) {
        if (phase % 2 == 0 || model.message_count || !below(8))
            post(aimed);
    } else if (action < 96) {
        probe(aimed, action % 2);
    } else if (!below(60)) {
        lose_and_regain(below(RIG_PEERS));
    } else if (model.receive_count) {
        cancel();
    }
}

static void step(unsigned phase)
{
    const struct arrival_queue *arrivals = &rig.mq.unexpected[KIND_TAGGED];
    bool was_full = arrivals->indexes_used == MATCH_ARRIVAL_INDEXES;
    uint64_t scanned = arrivals->steps_scanned;

    memory_refuse(0, model.scenario.lacks_memory && (phase % 4 == 0 || below(2)) ? UINT_MAX : 0);
    act(phase);
    model.refusals += memory_restore();
    assert_true(list_is_empty(&rig.mq.completed));
    model.saw_overflow |= !list_is_empty(&rig.mq.posted[KIND_TAGGED].others);
    model.saw_eviction |= was_full && arrivals->steps_scanned < scanned;
}

/* So that only tables are left to be allocated. */
static void stock(struct pool *pool)
{
    void *objects[2 * DEEPEST + 2];

    for (size_t i = 0; i < ARRAY_SIZE(objects); i++)
        objects[i] = pool_get(pool);
    for (size_t i = 0; i < ARRAY_SIZE(objects); i++)
        pool_put(pool, objects[i]);
}

static void matching__agrees_with_the_model(void **state)
{
    const struct scenario *scenario = *state;

    for (uint64_t seed = 1; seed <= SEEDS; seed++) {
        model = (struct model){ .scenario = *scenario, .random = seed * scenario->selectors };
        for (unsigned i = 0; i < scenario->selectors; i++)
            model.selectors[i] = random_selector();
        pool_init(&model.buffers, sizeof(uint64_t));
        rig_open(&rig);
        stock(&model.buffers);
        stock(&rig.mq.requests);
        for (unsigned i = 0; i < PHASES * PHASE_STEPS; i++)
            step(i / PHASE_STEPS);
        assert_true(!scenario->fills_indexes || (model.saw_overflow && model.saw_eviction));
        assert_int_equal(model.refusals != 0, scenario->lacks_memory);
        rig_close(&rig);
        pool_fini(&model.buffers);
    }
}

#define scenario(name, ...)                                                   \
    {                                                                         \
        name, matching__agrees_with_the_model, NULL, NULL, &(struct scenario) \
        {                                                                     \
            __VA_ARGS__                                                       \
        }                                                                     \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        scenario("one selector", .selectors = 1, .tags = 5000),
        scenario("a few selectors, and many equal tags", .selectors = 3, .tags = 6),
        scenario("a few selectors", .selectors = 4, .tags = 300),
        scenario("more selectors than indexes", .selectors = MOST_SELECTORS, .tags = 1000,
                 .fills_indexes = true),
        scenario("more selectors than indexes, and equal tags", .selectors = 16, .tags = 12,
                 .fills_indexes = true),
        scenario("no memory for tables", .selectors = 14, .tags = 500, .lacks_memory = true,
                 .fills_indexes = true),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
