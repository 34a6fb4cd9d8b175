/* SILENT_PEERS endpoints of a child process, on SILENT_DEVICES, each send one message and no more.
 */
#include "backend.h"

#include <err.h>
#include <psm2.h>
#include <psm2_mq.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

static void speak_once(const psm2_epinfo_t *player)
{
    psm2_epaddr_t peer;
    psm2_error_t error;
    psm2_epid_t epid;
    psm2_ep_t ep;
    psm2_mq_t mq;

    if (psm2_ep_open(player->uuid, NULL, &ep, &epid) || psm2_mq_init(ep, 0, NULL, 0, &mq) ||
        psm2_ep_connect(ep, 1, &player->epid, NULL, &error, &peer, 0) ||
        psm2_mq_send(mq, peer, 0, 0, NULL, 0))
        errx(1, "a silent peer could not join");
}

void backend_add_silent_peers(void)
{
    const char *peers = getenv("SILENT_PEERS"), *devices = getenv("SILENT_DEVICES");
    long count = peers && devices ? strtol(peers, NULL, 10) : 0;
    psm2_epinfo_t player;

    if (count <= 0 || psm2_ep_query(&(int){ 1 }, &player))
        return;
    if (!fork()) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        setenv("PSM2_DEVICES", devices, 1);
        while (count--)
            speak_once(&player);
        for (;;)
            pause();
    }
    while (count--)
        backend_post_receive(0, NULL, 0);
    backend_wait();
}
