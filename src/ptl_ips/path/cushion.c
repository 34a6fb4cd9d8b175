#include "ptl_ips/path/cushion.h"

#include "ptl_ips/path/delay.h"

enum { WAITS_IN_CUSHION = 8 };

#define LONGEST_CUSHION (8 * MILLISECOND)

void cushion_sample(struct cushion *cushion, uint32_t waited, uint32_t queued)
{
    cushion->usual_wait += ((float)waited - cushion->usual_wait) / 8;
    cushion->longest_queue = MAX(cushion->longest_queue, queued);
}

/* As senders start together, the queue grows to about twice the cushion. */
uint32_t cushion_time(const struct cushion *cushion)
{
    float wanted = WAITS_IN_CUSHION * MAX(cushion->usual_wait - DELAY_NOISE, 0);

    return MIN((uint32_t)MIN(wanted, LONGEST_CUSHION), cushion->longest_queue / 2);
}
