#include "ptl_ips/path/cushion.h"

/* Twice this gains a little in a deep queue, and loses more by overflowing a middling one. */
enum { CUSHION_OF_ALL = 256 * KIB, CUSHION_OF_ONE = 32 * KIB };

/* A link that is too fast to have held this could not outlast a wait for a CPU. */
#define LEAST_USEFUL_QUEUE MILLISECOND
#define MOST_EXCUSED_QUEUE (8 * MILLISECOND) /* a longer one may well be TCP's */

void cushion_size(struct cushion *cushion, const struct delay *delay, uint32_t senders,
                  float mean_rate)
{
    uint32_t least = delay_least(delay);
    float window = MIN((float)CUSHION_OF_ALL / (float)senders, CUSHION_OF_ONE);

    cushion->longest_queue = MAX(cushion->longest_queue, delay->recent - MIN(delay->recent, least));
    if (cushion->has_met_loss)
        window = MIN(window, mean_rate * ((float)least + (float)cushion->longest_queue / 2));
    cushion->window = cushion->longest_queue > LEAST_USEFUL_QUEUE ? window : 0;
}

void cushion_note_loss(struct cushion *cushion, uint32_t queued)
{
    cushion->has_met_loss = true;
    cushion->longest_queue = MIN(cushion->longest_queue, queued);
}

/* The longest queue may have been TCP's, so it is no more than the cushions take to be sent. */
uint32_t cushion_queue(const struct cushion *cushion, float mean_rate)
{
    if (mean_rate <= 0)
        return 0;
    return (uint32_t)MIN(cushion->window / mean_rate,
                         (float)MIN(cushion->longest_queue / 2, MOST_EXCUSED_QUEUE));
}
