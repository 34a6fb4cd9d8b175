/* The header queue and the eager buffers, which the adapter fills and software gives back. */
#pragma once

#include "hal_gen1/context.h"

/* What to do when the packets taken so far are done with. */
enum { OWED_ENTRIES = 1, OWED_BUFFERS = 2, OWED_FULL_CHECK = 4 };

void gen1_queue_init(struct gen1 *gen1);

/* After a freeze the driver leaves tail updates on, and the chip may then write no sequence
 * numbers.  So after a reset the queue follows the tail register, until gen1_queue_try_sequence()
 * sees sequence numbers again. */
void gen1_queue_follow_tail(struct gen1 *gen1);
void gen1_queue_try_sequence(struct gen1 *gen1);

/* Goes to the entry that follows @taken others since the queue was last emptied. */
void gen1_queue_seek(struct gen1_queue *queue, uint64_t taken);
bool gen1_queue_has_packet(const struct gen1_queue *queue);
uint32_t gen1_queue_count_waiting(const struct gen1 *gen1);

/* On a context that is not shared: a count that grows by the bytes of each entry taken. */
static inline uint64_t gen1_queue_taken_bytes(const struct gen1_queue *queue)
{
    return queue->laps * queue->size + queue->offset;
}

bool gen1_queue_take(struct gen1_queue *queue, struct hal_packet *packet);

/* Returns the entries and buffers that `owed` names.  With @keep_last the latest entry is not
 * returned, so the descriptor stays readable. */
void gen1_queue_give_back(struct gen1 *gen1, bool keep_last);
void gen1_queue_give_back_all(struct gen1 *gen1);

/* Whether the driver has emptied the queue since gen1_queue_give_back_all(). */
bool gen1_queue_was_emptied(const struct gen1 *gen1);
void gen1_queue_restart(struct gen1_queue *queue);

/* hal_ops.receive for a context that is not shared, in the two ways of finding new entries. */
unsigned gen1_receive_by_sequence(struct hal *hal, struct hal_packet *packets, unsigned max);
unsigned gen1_receive_by_tail(struct hal *hal, struct hal_packet *packets, unsigned max);
