/* A process for psm2-info --pid to look at.  Its first endpoint gets into the state that the
 * argument names, towards its second.  It then prints a pid, and goes on at the end of stdin. */
#include <err.h>
#include <psm2_am.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sides.h"

enum { AWAITED = 0x70, STRAY = 0x71, LARGE = 0x72, FLOOD = 0x73, MILLION = 1000000 };

static char data[1 << 20];

static void set_up(void)
{
    open_sides((const char *const[]){ "10", "11" });
    psm2_epaddr_setlabel(sides[1].other, "a\t\"label\"\nend\n\x9b");
    check(psm2_mq_send(sides[1].mq, sides[1].other, 0, STRAY, "stray", 5));
    while (psm2_mq_iprobe(sides[0].mq, STRAY, ~0ULL, NULL))
        continue;
}

static psm2_mq_req_t receive(psm2_epaddr_t source, uint32_t number)
{
    psm2_mq_tag_t tag = { .tag = { number } }, all_bits = { .tag = { ~0U, ~0U, ~0U } };
    psm2_mq_req_t request;

    check(psm2_mq_irecv2(sides[0].mq, source, &tag, &all_bits, 0, data, 16, NULL, &request));
    return request;
}

static void send_unasked(uint32_t tag, uint32_t length)
{
    psm2_mq_req_t request;

    check(psm2_mq_isend(sides[0].mq, sides[0].other, 0, tag, data, length, NULL, &request));
}

static void announce(void)
{
    printf("%d\n", (int)getpid());
    fflush(stdout);
}

static void await_end_of_input(void)
{
    while (getchar() != EOF)
        continue;
}

static void *relent(void *unused)
{
    await_end_of_input();
    check(psm2_mq_send(sides[1].mq, sides[1].other, 0, AWAITED, NULL, 0));
    return unused;
}

/* The child keeps no endpoint, and it is the child's pid that is printed. */
static int fork_and_wait(void)
{
    int status;

    if (!fork()) {
        announce();
        await_end_of_input();
        _exit(0);
    }
    return wait(&status) < 0 || status;
}

static int stay_in_handler(psm2_am_token_t token, psm2_amarg_t *args, int count, void *payload,
                           uint32_t length)
{
    (void)token, (void)args, (void)count, (void)payload, (void)length;
    announce();
    await_end_of_input();
    _exit(0);
}

static void enter_handler(void)
{
    psm2_am_handler_fn_t handler = stay_in_handler;
    int index;

    check(psm2_am_register_handlers(sides[0].ep, &handler, 1, &index));
    check(psm2_am_request_short(sides[1].other, index, NULL, 0, NULL, 0, 0, NULL, NULL));
    for (;;)
        psm2_poll(sides[0].ep);
}

static void prepare(const char *state)
{
    if (!strcmp(state, "handler"))
        enter_handler();
    if (!strcmp(state, "undumpable"))
        prctl(PR_SET_DUMPABLE, 0);
    if (!strcmp(state, "large"))
        send_unasked(LARGE, sizeof(data));
    for (int i = 0; !strcmp(state, "million") && i < MILLION; i++) {
        receive(i % 2 ? sides[0].other : PSM2_MQ_ANY_ADDR, MILLION + i);
        send_unasked(FLOOD, 1024);
    }
}

int main(int argc, char **argv)
{
    pthread_t thread;

    if (argc != 2)
        errx(2, "usage: %s wait|poll|compute|large|million|fork|handler|undumpable", argv[0]);
    set_up();
    if (!strcmp(argv[1], "fork"))
        return fork_and_wait();
    psm2_mq_req_t request = receive(sides[0].other, AWAITED);

    prepare(argv[1]);
    if (pthread_create(&thread, NULL, relent, NULL))
        errx(1, "no thread");
    announce();
    while (!strcmp(argv[1], "poll") && psm2_mq_ipeek(sides[0].mq, &request, NULL))
        continue;
    if (!strcmp(argv[1], "wait"))
        check(psm2_mq_wait(&request, NULL));
    pthread_join(thread, NULL);
    check(psm2_mq_wait(&request, NULL));
    if (!strcmp(argv[1], "million"))
        _exit(0); /* an orderly end would deliver them all */
    check(psm2_ep_close(sides[1].ep, PSM2_EP_CLOSE_FORCE, 0));
    return psm2_finalize();
}
