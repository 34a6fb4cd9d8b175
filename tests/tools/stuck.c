/* Gets stuck in the way that its argument names, until a second thread relents after a byte on
 * stdin. */
#include <err.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "sides.h"

enum { AWAITED = 0x70, NEAR_MISS = 0x71, FAR_MISS = 0xf0f0f };

static void *relent(void *unused)
{
    psm2_mq_req_t receive;

    getchar();
    check(psm2_mq_irecv(sides[1].mq, AWAITED, ~0ULL, 0, NULL, 0, NULL, &receive));
    check(psm2_mq_send(sides[1].mq, sides[1].other, 0, AWAITED, NULL, 0));
    return unused;
}

static void set_up(void)
{
    open_sides(NULL);
    psm2_epaddr_setlabel(sides[0].other, "rank 1");
    check(psm2_mq_send(sides[1].mq, sides[1].other, 0, FAR_MISS, "far", 3));
    check(psm2_mq_send(sides[1].mq, sides[1].other, 0, NEAR_MISS, "near", 4));
}

int main(int argc, char **argv)
{
    psm2_mq_tag_t tag = { .tag = { AWAITED } }, all_bits = { .tag = { ~0U, ~0U, ~0U } };
    psm2_mq_req_t request = NULL;
    pthread_t thread;

    if (argc != 2)
        errx(2, "usage: %s send|wait|poll|any", argv[0]);
    set_up();
    if (pthread_create(&thread, NULL, relent, NULL))
        errx(1, "no thread");
    if (!strcmp(argv[1], "send"))
        check(psm2_mq_send2(sides[0].mq, sides[0].other, PSM2_MQ_FLAG_SENDSYNC, &tag, NULL, 0));
    else
        check(psm2_mq_irecv2(sides[0].mq,
                             strcmp(argv[1], "any") ? sides[0].other : PSM2_MQ_ANY_ADDR, &tag,
                             &all_bits, 0, NULL, 0, NULL, &request));
    while (!strcmp(argv[1], "poll") && psm2_mq_ipeek(sides[0].mq, &request, NULL))
        continue;
    check(psm2_mq_wait(&request, NULL));
    pthread_join(thread, NULL);
    return psm2_finalize();
}
