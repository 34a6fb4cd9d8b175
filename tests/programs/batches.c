/* Makes up messages, and receives that will take them all. */
#include "check.h"
#include "plan.h"

enum sizes { TINY, SMALL, MIXED, LARGE };

int new_group(void)
{
    CHECK(program.group_count < MAX_GROUPS);
    return program.group_count++;
}

static int add_message(struct message message)
{
    CHECK(program.message_count < MAX_MESSAGES);
    program.messages[program.message_count++] = message;
    return (int)message_cost(&message);
}

static void add_receive(struct receive receive)
{
    CHECK(program.receive_count < MAX_MESSAGES);
    program.receives[program.receive_count++] = receive;
}

static int eager_length(enum sizes sizes)
{
    switch (sizes) {
    case TINY:
        return below(300);
    case SMALL:
        return below(4 * KIB);
    case MIXED:
        return one_in(8) ? PICK(0, 8, 256, 257, EAGER_LIMIT) : below(2 << below(16));
    default:
        return between(EAGER_LIMIT / 2, EAGER_LIMIT);
    }
}

static void make_rendezvous(struct message *message, unsigned flags)
{
    message->is_synchronous = one_in(2);
    if (!message->is_synchronous || one_in(4))
        message->length = EAGER_LIMIT + 1 + below(2 << below(19));
    message->is_blocking &= (flags & ALL_MAY_BLOCK) != 0;
}

struct range new_batch(int from, int to, int group, int volume, unsigned flags)
{
    const int first = program.message_count;
    const enum sizes sizes = PICK(TINY, SMALL, MIXED, MIXED, MIXED, MIXED, LARGE, LARGE);
    const int blocking_in_four = flags & ABANDONED ? 0 : PICK(0, 2, 4, 4);
    int rendezvous_left = flags & WITH_RENDEZVOUS ? between(1, 6) : 0;

    while (volume > 0) {
        struct message message = { endpoint_of(from), endpoint_of(to), group,
                                   .is_abandoned = flags & ABANDONED };

        message.colour = below(COLOURS);
        message.length = eager_length(sizes);
        message.is_blocking = below(4) < blocking_in_four;
        if (below(volume) < rendezvous_left * (int)message_cost(&message)) {
            make_rendezvous(&message, flags);
            rendezvous_left--;
        }
        volume -= add_message(message);
    }
    return (struct range){ first, program.message_count };
}

struct range new_marker(int from, int to)
{
    add_message((struct message){ endpoint_of(from), endpoint_of(to), new_group(), .length = 8,
                                  .is_blocking = true });
    return (struct range){ program.message_count - 1, program.message_count };
}

static struct receive receive_for(int index, enum selection selection, int source)
{
    const struct message *message = &program.messages[index];
    struct receive receive = { source, message->group, message->colour,
                               index,  selection,      .room = message->length };

    if (one_in(12))
        receive.room = one_in(4) ? 0 : below((int)message->length + 1);
    else if (one_in(4))
        receive.room += below(100);
    receive.ending = message->is_abandoned ? GETS_IF_SENT : GETS_MESSAGE;
    return receive;
}

struct range new_receives_for(struct range messages, int source)
{
    const int first = program.receive_count;

    for (int index = messages.first; index < messages.end; index++)
        add_receive(receive_for(index, BY_INDEX, source));
    return (struct range){ first, program.receive_count };
}

struct range new_vain_receive(int source, enum ending ending)
{
    add_receive((struct receive){ source, UNUSED_GROUP, .selection = BY_GROUP, .ending = ending });
    return (struct range){ program.receive_count - 1, program.receive_count };
}

static bool can_name_senders(int group)
{
    for (int index = 0; index < program.message_count; index++) {
        const struct message *message = &program.messages[index];

        if (message->group == group && !has_address(program.owners[message->to], message->from))
            return false;
    }
    return true;
}

static void rearrange(struct receive *receives, int count, enum order order)
{
    for (int i = 0; i < (order == SHUFFLED ? count : count / 2); i++) {
        int other = order == SHUFFLED ? between(i, count - 1) : count - 1 - i;
        struct receive swapped = receives[i];

        receives[i] = receives[other];
        receives[other] = swapped;
    }
}

/* Either all name their source or none does, since a wildcard could take another's message. */
struct range new_drain(int group, enum order order, bool may_name)
{
    static const enum selection selections[ORDERS] = { BY_GROUP, BY_COLOUR, BY_INDEX, BY_INDEX };
    const int first = program.receive_count, probed_in_four = PICK(0, 0, 1, 4);
    const bool names = may_name && one_in(2) && can_name_senders(group);

    for (int pass = order == COLOUR_BY_COLOUR ? COLOURS - 1 : 0; pass >= 0; pass--) {
        for (int index = 0; index < program.message_count; index++) {
            const struct message *message = &program.messages[index];

            if (message->group != group || (order == COLOUR_BY_COLOUR && message->colour != pass))
                continue;
            struct receive receive =
                receive_for(index, selections[order], names ? message->from : ANY_SOURCE);

            receive.is_probed = below(4) < probed_in_four;
            add_receive(receive);
        }
    }
    if (order == REVERSED || order == SHUFFLED)
        rearrange(&program.receives[first], program.receive_count - first, order);
    return (struct range){ first, program.receive_count };
}

void add_drain(int rank, int group, enum order order, bool may_name)
{
    struct step step = { RECEIVE, .range = new_drain(group, order, may_name) };

    step.amount = PICK(1, 1, 8, 1000);
    add_step(rank, step);
    if (one_in(2))
        add_step(rank, (struct step){ EXPECT_EMPTY, .amount = group });
}

void add_receives_for(int rank, struct range messages)
{
    add_step(rank, (struct step){ RECEIVE, .amount = 1,
                                  .range = new_receives_for(messages, ANY_SOURCE) });
}
