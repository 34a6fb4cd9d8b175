#include "rig.h"

#include <err.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <sched.h>
#include <string.h>
#include <sys/socket.h>

enum { CHANNEL_BITS = 2, NAME_SIZE = 64 };

struct rig rig;

void expect(bool holds, const char *condition, int line)
{
    if (!holds)
        errx(1, "rank %d, line %d: expected %s", rig.rank, line, condition);
}

void expect_success(long result, const char *call, int line)
{
    if (result)
        errx(1, "rank %d, line %d: %s: %s", rig.rank, line, call, fi_strerror((int)-result));
}

static void find_provider(void)
{
    struct fi_info *hints = fi_allocinfo();

    EXPECT(hints);
    hints->caps = FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV;
    hints->mode = FI_CONTEXT;
    hints->fabric_attr->prov_name = strdup("psm2");
    hints->ep_attr->type = FI_EP_RDM;
    hints->ep_attr->tx_ctx_cnt = hints->ep_attr->rx_ctx_cnt = rig.channel_count;
    hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
    hints->domain_attr->cq_data_size = 4;
    hints->domain_attr->data_progress = rig.auto_progress ? FI_PROGRESS_AUTO : FI_PROGRESS_MANUAL;
    OK(fi_getinfo(FI_VERSION(1, 9), NULL, NULL, 0, hints, &rig.info));
    EXPECT(!strcmp(rig.info->fabric_attr->prov_name, "psm2"));
    EXPECT(rig.info->domain_attr->data_progress == hints->domain_attr->data_progress);
    fi_freeinfo(hints);
}

static void open_plain_endpoint(void)
{
    OK(fi_endpoint(rig.domain, rig.info, &rig.ep, NULL));
    OK(fi_ep_bind(rig.ep, &rig.av->fid, 0));
    OK(fi_ep_bind(rig.ep, &rig.cq->fid, FI_TRANSMIT | FI_RECV));
    rig.channels[0].tx = rig.channels[0].rx = rig.ep;
}

static void open_scalable_endpoint(void)
{
    OK(fi_scalable_ep(rig.domain, rig.info, &rig.ep, NULL));
    OK(fi_scalable_ep_bind(rig.ep, &rig.av->fid, 0));
    for (int i = 0; i < rig.channel_count; i++) {
        struct channel *channel = &rig.channels[i];

        OK(fi_tx_context(rig.ep, i, NULL, &channel->tx, NULL));
        OK(fi_rx_context(rig.ep, i, NULL, &channel->rx, NULL));
        OK(fi_ep_bind(channel->tx, &rig.cq->fid, FI_TRANSMIT));
        OK(fi_ep_bind(channel->rx, &rig.cq->fid, FI_RECV));
        OK(fi_enable(channel->tx));
        OK(fi_enable(channel->rx));
    }
}

static void meet_peer(void)
{
    _Alignas(8) char name[NAME_SIZE] = { 0 };
    size_t size = sizeof(name);
    fi_addr_t peer;

    OK(fi_getname(&rig.ep->fid, name, &size));
    EXPECT(send(rig.socket, name, sizeof(name), 0) == sizeof(name));
    EXPECT(recv(rig.socket, name, sizeof(name), MSG_WAITALL) == sizeof(name));
    EXPECT(fi_av_insert(rig.av, name, 1, &peer, 0, NULL) == 1);
    for (int i = 0; i < rig.channel_count; i++)
        rig.channels[i].peer = rig.scalable ? fi_rx_addr(peer, i, CHANNEL_BITS) : peer;
}

void rig_open(void)
{
    struct fi_av_attr av = { .type = FI_AV_TABLE, .rx_ctx_bits = rig.scalable ? CHANNEL_BITS : 0 };
    struct fi_cq_attr cq = { .format = FI_CQ_FORMAT_TAGGED };

    rig.channel_count = rig.scalable ? MAX_CHANNELS : 1;
    find_provider();
    OK(fi_fabric(rig.info->fabric_attr, &rig.fabric, NULL));
    OK(fi_domain(rig.fabric, rig.info, &rig.domain, NULL));
    OK(fi_av_open(rig.domain, &av, &rig.av, NULL));
    OK(fi_cq_open(rig.domain, &cq, &rig.cq, NULL));
    OK(fi_mr_reg(rig.domain, rig.window, sizeof(rig.window), FI_REMOTE_READ | FI_REMOTE_WRITE, 0,
                 WINDOW_KEY, 0, &rig.mr, NULL));
    if (rig.scalable)
        open_scalable_endpoint();
    else
        open_plain_endpoint();
    OK(fi_enable(rig.ep));
    meet_peer();
}

void rig_close(void)
{
    barrier();
    for (int i = 0; rig.scalable && i < rig.channel_count; i++) {
        OK(fi_close(&rig.channels[i].tx->fid));
        OK(fi_close(&rig.channels[i].rx->fid));
    }
    OK(fi_close(&rig.ep->fid));
    OK(fi_close(&rig.mr->fid));
    OK(fi_close(&rig.cq->fid));
    OK(fi_close(&rig.av->fid));
    OK(fi_close(&rig.domain->fid));
    OK(fi_close(&rig.fabric->fid));
    fi_freeinfo(rig.info);
}

static void progress(void)
{
    struct fi_cq_err_entry entry = { 0 }; /* starts as a tagged entry does */
    ssize_t count = fi_cq_read(rig.cq, &entry, 1);

    if (count == -FI_EAGAIN) {
        sched_yield();
        return;
    }
    if (count == -FI_EAVAIL)
        count = fi_cq_readerr(rig.cq, &entry, 0);
    struct operation *operation = entry.op_context;

    EXPECT(count == 1 && operation && !operation->done);
    operation->result = entry;
    operation->done = true;
}

struct fi_cq_err_entry finish(struct operation *operation)
{
    while (!operation->done)
        progress();
    operation->done = false;
    return operation->result;
}

struct fi_cq_err_entry succeed(struct operation *operation)
{
    OK(-finish(operation).err);
    return operation->result;
}

void barrier(void)
{
    char token = 0;
    ssize_t count;

    EXPECT(send(rig.socket, &token, 1, 0) == 1);
    while ((count = recv(rig.socket, &token, 1, rig.auto_progress ? 0 : MSG_DONTWAIT)) < 0)
        progress();
    EXPECT(count == 1);
}
