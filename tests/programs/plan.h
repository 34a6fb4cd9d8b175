/* The parts that scenes are built from. Each adds to the program, and keeps track of what the ranks
 * will hold when they get that far.
 */
#pragma once

#include "program.h"

#define RANK_BIT(rank) (1u << (rank))
#define ALL_RANKS (RANK_BIT(program.rank_count) - 1)
#define PICK(...) \
    ((const int[]){ __VA_ARGS__ }[below(sizeof((const int[]){ __VA_ARGS__ }) / sizeof(int))])

/* ---- plan.c: chance, steps and connections ---- */

int below(int limit);
int between(int least, int most);
bool one_in(int count);
int other_rank(int rank);

void add_step(int rank, struct step step);
void add_range_step(int rank, enum action action, struct range range);

/* Has @rank wait until @others have finished the steps that they have so far. */
void add_await(int rank, unsigned others);
void add_barrier(void);

/* The endpoint that @rank has open. */
int endpoint_of(int rank);

/* Whether @rank holds an address for @endpoint, and no link that it used has been broken since. */
bool has_address(int rank, int endpoint);

/* @endpoint or ANY_SOURCE, whichever @rank is able to name, or either. */
int pick_source(int rank, int endpoint);

/* The endpoint of @peer must stay open until @rank has taken this step. */
void ensure_connected(int rank, int peer);
void add_disconnect(int rank, int endpoint, enum action how);
void note_broken_link(int rank, int peer);

/* Ends the endpoint of @rank by one of the actions from CLOSE to EXIT, and opens another. */
void add_restart(int rank, enum action how);

/* ---- batches.c: messages and receives ---- */

enum batch_flag {
    WITH_RENDEZVOUS = 1 << 0, /* some of the messages need a receive */
    ALL_MAY_BLOCK = 1 << 1,   /* even those may be sent by a blocking call */
    ABANDONED = 1 << 2,
};

enum order { IN_ORDER, COLOUR_BY_COLOUR, REVERSED, SHUFFLED, ORDERS };

int new_group(void);

/* These take ranks. A batch costs @volume, and up to one message more. */
struct range new_batch(int from, int to, int group, int volume, unsigned flags);
struct range new_marker(int from, int to);

/* One receive for each message of @group. With @may_name, they may name their sources. */
struct range new_drain(int group, enum order order, bool may_name);

/* One receive for each of @messages, by its index. */
struct range new_receives_for(struct range messages, int source);
struct range new_vain_receive(int source, enum ending ending);

/* Has @rank receive all of @group, and sometimes probe that nothing more is there. */
void add_drain(int rank, int group, enum order order, bool may_name);

/* Has @rank receive @messages one by one, from any source. */
void add_receives_for(int rank, struct range messages);

/* ---- The scenes. Each starts with no request under way, and nothing left that is owed. ---- */

void add_chatter(void);
void add_flood(void);
void add_stream(void);
void add_late_reaping(void);
