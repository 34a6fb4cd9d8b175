/* Sends and receives COUNT messages of 8 bytes between two endpoints of one thread, for an
 * instruction counter. They are apart from the rest in exchange(). */
#include <err.h>
#include <psm2.h>
#include <psm2_mq.h>
#include <stdlib.h>

struct side {
    psm2_ep_t ep;
    psm2_mq_t mq;
    psm2_epid_t epid;
};

static void check(psm2_error_t error)
{
    if (error)
        errx(1, "%s", psm2_error_get_string(error));
}

static void open_side(struct side *side, const psm2_uuid_t key)
{
    check(psm2_ep_open(key, NULL, &side->ep, &side->epid));
    check(psm2_mq_init(side->ep, PSM2_MQ_ORDERMASK_ALL, NULL, 0, &side->mq));
}

static void pass_one(psm2_mq_t from, psm2_epaddr_t peer, psm2_mq_t to, uint64_t sent)
{
    psm2_mq_tag_t tag = { .tag = { 1, 2, 3 } }, all_bits = { .tag = { ~0U, ~0U, ~0U } };
    psm2_mq_req_t send, receive;
    uint64_t received = ~sent;

    check(psm2_mq_irecv2(to, PSM2_MQ_ANY_ADDR, &tag, &all_bits, 0, &received, 8, NULL, &receive));
    check(psm2_mq_isend2(from, peer, 0, &tag, &sent, 8, NULL, &send));
    check(psm2_mq_wait2(&send, NULL));
    check(psm2_mq_wait2(&receive, NULL));
    if (received != sent)
        errx(1, "wrong data");
}

void exchange(const struct side sides[2], psm2_epaddr_t peers[2], long count);

__attribute__((noinline)) void exchange(const struct side sides[2], psm2_epaddr_t peers[2],
                                        long count)
{
    for (long i = 0; i < count; i++)
        pass_one(sides[i % 2].mq, peers[i % 2], sides[1 - i % 2].mq, i);
}

int main(int argc, char **argv)
{
    int major = PSM2_VERNO_MAJOR, minor = PSM2_VERNO_MINOR;
    struct side sides[2];
    psm2_epaddr_t peers[2];
    psm2_error_t error;
    psm2_uuid_t key;

    if (argc != 2)
        errx(2, "usage: %s COUNT", argv[0]);
    check(psm2_init(&major, &minor));
    psm2_uuid_generate(key);
    open_side(&sides[0], key);
    open_side(&sides[1], key);
    for (int i = 0; i < 2; i++)
        check(psm2_ep_connect(sides[i].ep, 1, &sides[1 - i].epid, NULL, &error, &peers[i], 0));
    exchange(sides, peers, strtol(argv[1], NULL, 10));
    return psm2_finalize();
}
