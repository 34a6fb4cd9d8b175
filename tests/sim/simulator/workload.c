/* What the members' users do. */
#include "simulator/run.h"
#include "world/pattern.h"

enum { BUDGET_PACKETS = 700, MOST_BYTES = 3 * MIB / 2, LONGEST_ACTIVE = 16 * KIB };

#define LEAST_TIMEOUT (10 * MICROSECOND)
#define MOST_TIMEOUT (50 * MILLISECOND)

static uint32_t smallest_mtu(const struct run *run)
{
    uint32_t mtu = run->world.path_mtu;

    for (unsigned i = 0; i < run->member_count; i++) {
        const struct node_spec *spec = &run->members[i].spec;

        mtu = MIN(mtu, MIN(spec->config.mtu, spec->personality.caps.mtu));
    }
    return mtu;
}

static uint32_t choose_length(struct run *run, uint32_t mtu, uint32_t *budget)
{
    uint64_t kind = pick_below(run, 100);
    uint32_t length;

    if (kind < 30)
        return pick_below(run, 18);
    if (kind < 80)
        return pick_scaled(run, 8, KIB);
    if (kind < 88)
        length =
            (one_in(run, 2) ? mtu : HAL_PAGE) * PICK(run, 1, 1, 2, 4) + 17 - pick_below(run, 35);
    else
        length = pick_scaled(run, 2 * KIB, 400 * KIB);
    if (length > *budget)
        return pick_below(run, KIB);
    *budget -= length;
    return length;
}

static void plan_messages(struct run *run)
{
    uint32_t mtu = smallest_mtu(run), budget = MIN(BUDGET_PACKETS * mtu, MOST_BYTES);
    bool is_incast = one_in(run, 4);

    run->message_count = LEAST_MESSAGES + pick_below(run, MAX_MESSAGES - LEAST_MESSAGES + 1);
    for (unsigned i = 0; i < run->message_count; i++) {
        struct message *message = &run->messages[i];

        message->to = is_incast ? 0 : pick_below(run, run->member_count);
        message->from =
            (message->to + 1 + pick_below(run, run->member_count - 1)) % run->member_count;
        message->length = choose_length(run, mtu, &budget);
        message->kind = one_in(run, 10) ? MESSAGE_SYNCHRONOUS : MESSAGE_PLAIN;
        if (message->length <= LONGEST_ACTIVE && one_in(run, 12))
            message->kind = MESSAGE_ACTIVE;
    }
    run->totals->messages += run->message_count;
}

/* @member's address for @other, if it is up.  If not, a connect is started. */
static struct peer *reach(struct member *member, const struct member *other)
{
    struct peer *peer = node_peer(&member->node, node_epid(&other->node));

    if (peer && peer->state != PEER_UP)
        node_connect(&member->node, peer);
    return peer && peer->state == PEER_UP ? peer : NULL;
}

static bool try_send(struct run *run, struct message *message)
{
    struct member *sender = &run->members[message->from], *receiver = &run->members[message->to];
    struct envelope envelope = message_envelope(run, message);
    struct peer *peer = reach(sender, receiver);

    if (!peer)
        return false;
    if (!message->buffer) {
        message->buffer = ledger_take_buffer(run, message->length);
        memcpy(message->buffer, pattern_for(envelope.low), message->length);
    }
    trace(run, "%c sends #%lu to %c: %u bytes%s", sender->spec.name, envelope.low,
          receiver->spec.name, message->length,
          (const char *[]){ "", ", synchronous", ", active" }[message->kind]);
    if (message->kind == MESSAGE_ACTIVE
            ? mq_send_active(peer, envelope, message->buffer) != STATUS_OK
            : !send_tagged(peer, envelope, message->buffer, message->kind == MESSAGE_SYNCHRONOUS,
                           message))
        return false;
    message->sender_life = sender->life;
    message->receiver_life = receiver->life;
    message->peer = peer;
    message->session = peer->session;
    if (message->kind == MESSAGE_ACTIVE)
        ledger_note_sent(run, message, STATUS_OK);
    return true;
}

static bool post_receive(struct member *member, struct pattern pattern, uint32_t length)
{
    struct run *run = member->run;
    struct receive *receive = &run->receives[run->receive_count];
    size_t arena_used = run->arena_used;

    trace(run, "%c posts receive %u: %u bytes", member->spec.name, run->receive_count, length);
    receive->length = length;
    receive->buffer = ledger_take_buffer(run, length);
    receive->request = receive_tagged(&member->node.mq, pattern, receive->buffer, length, receive);
    if (receive->request)
        run->receive_count++;
    else
        run->arena_used = arena_used;
    return receive->request;
}

/* A receive that is too short, or that takes another's message, is as good a test as any. */
static bool try_receive(struct run *run, const struct message *message)
{
    struct member *receiver = &run->members[message->to];
    struct pattern pattern = { .high = message->from, .high_mask = UINT32_MAX };
    uint32_t length = message->length;

    if (one_in(run, 4)) {
        pattern.source = reach(receiver, &run->members[message->from]);
        if (!pattern.source)
            return false;
    } else if (one_in(run, 100)) {
        pattern = (struct pattern){ 0 };
    }
    if (one_in(run, 16))
        length = one_in(run, 4) ? 0 : pick_below(run, length + 1);
    else if (one_in(run, 8))
        length += pick_below(run, 100);
    return post_receive(receiver, pattern, length);
}

/* The number of @actor's first message from @start on, or the count of all. */
static unsigned find_message(const struct actor *actor, unsigned start)
{
    const struct run *run = actor->run;

    for (; start < run->message_count; start++) {
        const struct message *message = &run->messages[start];

        if (message->from == actor->from && message->to == actor->to &&
            (actor->sends || message->kind != MESSAGE_ACTIVE))
            break;
    }
    return start;
}

/* Returns when the actor is to go on.  Its last message waits for the calm, to show that the pair
 * can still talk. */
static uint64_t work(struct actor *actor, struct member *member)
{
    struct run *run = actor->run;
    uint64_t now = run->world.now;

    while (actor->next < run->message_count) {
        struct message *message = &run->messages[actor->next];
        unsigned next = find_message(actor, actor->next + 1);

        if (actor->sends && next == run->message_count && now < run->calm)
            return run->calm;
        if (member->is_leaving ||
            !(actor->sends ? try_send(run, message) : try_receive(run, message))) {
            actor->timeout = MIN(MAX(2 * actor->timeout, LEAST_TIMEOUT), MOST_TIMEOUT);
            return now + actor->timeout;
        }
        actor->timeout = 0;
        actor->next = next;
        if (one_in(run, 5))
            return now + pick_below(run, actor->pace);
    }
    member->receivers_at_work -= !actor->sends;
    return NEVER;
}

static void act(struct event *event)
{
    struct actor *actor = container_of(event, struct actor, event);
    struct member *member = &actor->run->members[actor->sends ? actor->from : actor->to];

    event_set(&actor->run->world, event, work(actor, member));
    if (member->node.ips) {
        workload_after_pass(&member->node);
        node_reschedule(&member->node);
    }
}

static void start_actor(struct run *run, unsigned from, unsigned to, bool sends)
{
    struct actor *actor = &run->actors[run->actor_count++];
    uint64_t pairs = run->member_count * (run->member_count - 1);

    *actor = (struct actor){ .run = run, .from = from, .to = to, .sends = sends };
    actor->next = find_message(actor, 0);
    actor->pace = 10 * run->span * pairs / MAX_MESSAGES / PICK(run, 1, 1, 2, 20);
    run->members[to].receivers_at_work += !sends;
    event_init(&actor->event, act);
    event_set(&run->world, &actor->event, run->start + pick_below(run, actor->pace));
}

void workload_start(struct run *run)
{
    plan_messages(run);
    for (unsigned from = 0; from < run->member_count; from++) {
        for (unsigned to = 0; to < run->member_count; to++) {
            if (from != to) {
                start_actor(run, from, to, true);
                start_actor(run, from, to, false);
            }
        }
    }
}

/* Messages whose own receives went to others, or failed. */
static void receive_leftovers(struct member *member)
{
    const struct pattern anything = { 0 };
    const struct request *message;

    while ((message = mq_find_unexpected(&member->node.mq, &anything)))
        post_receive(member, anything, message->msg.length);
}

void workload_after_pass(struct node *node)
{
    struct member *member = container_of(node, struct member, node);
    struct request *request;

    if (node->ips && node->world->now < member->run->calm)
        ips_keep_alive(node->ips, node->world->now);
    if (!member->receivers_at_work && !member->is_leaving)
        receive_leftovers(member);
    while ((request = node_take_completion(node))) {
        const struct ptl_msg *status = &request->msg;

        if (request->msg.is_send)
            ledger_note_sent(member->run, status->context, status->status);
        else
            ledger_note_received(member, status->context, status);
        mq_free_request(request);
    }
    while (!list_is_empty(&node->mq.active)) {
        request = request_at(list_pop(&node->mq.active));
        ledger_note_handled(member, &request->msg);
        mq_discard(request);
    }
}

void workload_withdraw_receives(struct run *run)
{
    for (unsigned i = 0; i < run->receive_count; i++) {
        struct request *request = run->receives[i].request;

        if (request && request->state == REQUEST_POSTED)
            mq_withdraw(request, STATUS_CLOSED);
    }
    for (unsigned i = 0; i < run->member_count; i++)
        workload_after_pass(&run->members[i].node);
}
