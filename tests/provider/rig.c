#include "rig.h"

#include "child.h"

#include <time.h>
#include <unistd.h>

enum { MOST_NODES = 8, MOST_ADOPTED = 32, MOST_VARIABLES = 4, POLLING_MS = 20, IDLE_PASSES = 200 };

#define FLUSH_TAG UINT64_C(0xf1f1f1f1f1f1f1f1)

bool is_alone;
struct node *sender, *receiver;
uint8_t sent[ROOM], landed[ROOM];

const size_t lengths[] = { 0,      1,          16,     17,       48,           49,    SHORT,
                           INJECT, INJECT + 1, MEDIUM, 64 * KIB, 64 * KIB + 1, 99999, LARGE };

static struct node nodes[MOST_NODES];
static struct fid *adopted[MOST_ADOPTED];
static const char *variables[MOST_VARIABLES];
static unsigned node_count, adopted_count, variable_count;

int rig_set_up(void **state)
{
    static uint64_t random = 1;

    (void)state;
    for (size_t i = sent[0] ? ROOM : 0; i < ROOM; i++) {
        random = random * 6364136223846793005 + 1442695040888963407;
        sent[i] = 1 + (random >> 33) % UINT8_MAX;
    }
    memset(landed, UNTOUCHED, sizeof(landed));
    alarm(5 * DEADLINE_MS / 1000);
    return 0;
}

#define CLOSE(object) ((object) && fi_close(&(object)->fid))

static int node_close(struct node *node)
{
    int failures = 0;

    for (unsigned i = 0; i < COUNTERS; i++)
        failures += CLOSE(node->counters[i]);
    failures += CLOSE(node->tx);
    failures += CLOSE(node->rx);
    failures += CLOSE(node->av);
    failures += CLOSE(node->domain);
    failures += CLOSE(node->fabric);
    fi_freeinfo(node->info);
    return failures;
}

int rig_tear_down(void **state)
{
    int failures = 0;

    (void)state;
    child_end();
    for (unsigned i = 0; i < node_count; i++)
        failures += CLOSE(nodes[i].ep);
    while (adopted_count)
        failures += fi_close(adopted[--adopted_count]) != 0;
    while (node_count)
        failures += node_close(&nodes[--node_count]);
    while (variable_count)
        unsetenv(variables[--variable_count]);
    return failures;
}

void rig_set_variable(const char *name, const char *value)
{
    assert_true(!node_count && variable_count < MOST_VARIABLES);
    variables[variable_count++] = name;
    setenv(name, value, true);
}

void rig_adopt(struct fid *fid)
{
    assert_true(adopted_count < MOST_ADOPTED);
    adopted[adopted_count++] = fid;
}

uint64_t now_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

struct patience patience_begin(void)
{
    return (struct patience){ now_ms() };
}

static void progress_nodes(void)
{
    for (unsigned i = 0; i < node_count; i++) {
        if (!nodes[i].is_away)
            fi_cq_read(nodes[i].rx, NULL, 0);
    }
}

void rig_wait(struct patience *patience)
{
    uint64_t waited = now_ms() - patience->start_ms;

    assert_true(waited < DEADLINE_MS);
    progress_nodes();
    if (waited > POLLING_MS)
        usleep(200);
}

struct fi_info *hints_for(uint64_t caps)
{
    struct fi_info *hints = fi_allocinfo();

    assert_non_null(hints);
    hints->caps = caps;
    hints->ep_attr->type = FI_EP_RDM;
    hints->fabric_attr->prov_name = strdup("anypsm");
    return hints;
}

static void open_domain(struct node *node, const struct wishes *wishes)
{
    struct fi_info *hints = hints_for(wishes->caps ? wishes->caps : USUAL_CAPS);

    hints->domain_attr->mr_mode = wishes->mr_mode;
    hints->tx_attr->op_flags = wishes->transmit_flags;
    hints->rx_attr->op_flags = wishes->receive_flags;
    OK(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &node->info));
    fi_freeinfo(hints);
    OK(fi_fabric(node->info->fabric_attr, &node->fabric, NULL));
    OK(fi_domain(node->fabric, node->info, &node->domain, NULL));
}

static void bind_counters(struct node *node, enum fi_wait_obj wait)
{
    static const uint64_t flags[] = { FI_SEND,  FI_RECV,        FI_READ,
                                      FI_WRITE, FI_REMOTE_READ, FI_REMOTE_WRITE };

    for (unsigned i = 0; i < COUNTERS; i++) {
        OK(fi_cntr_open(node->domain, &(struct fi_cntr_attr){ .wait_obj = wait },
                        &node->counters[i], NULL));
        OK(fi_ep_bind(node->ep, &node->counters[i]->fid, flags[i]));
    }
}

struct node *node_open(struct wishes wishes)
{
    struct fi_cq_attr queue = { .format = wishes.format ? wishes.format : FI_CQ_FORMAT_TAGGED,
                                .wait_obj = wishes.wait ? wishes.wait : FI_WAIT_UNSPEC };
    uint64_t selective = wishes.is_selective ? FI_SELECTIVE_COMPLETION : 0;

    assert_true(node_count < MOST_NODES);
    struct node *node = &nodes[node_count++];

    *node = (struct node){ .peer = FI_ADDR_UNSPEC };
    open_domain(node, &wishes);
    OK(fi_av_open(node->domain, &(struct fi_av_attr){ .type = wishes.av_type }, &node->av, NULL));
    OK(fi_cq_open(node->domain, &queue, &node->tx, NULL));
    OK(fi_cq_open(node->domain, &queue, &node->rx, NULL));
    OK(fi_endpoint(node->domain, node->info, &node->ep, NULL));
    OK(fi_ep_bind(node->ep, &node->av->fid, 0));
    OK(fi_ep_bind(node->ep, &node->tx->fid, FI_TRANSMIT | selective));
    OK(fi_ep_bind(node->ep, &node->rx->fid, FI_RECV | selective));
    if (wishes.has_counters)
        bind_counters(node, queue.wait_obj);
    OK(fi_enable(node->ep));
    return node;
}

void node_close_endpoint(struct node *node)
{
    OK(fi_close(&node->ep->fid));
    node->ep = NULL;
}

struct name name_of(struct fid_ep *ep)
{
    struct name name = { 0 };

    OK(fi_getname(&ep->fid, &name, &(size_t){ sizeof(name) }));
    return name;
}

fi_addr_t node_insert(struct node *node, struct name name)
{
    fi_addr_t address;

    EQUAL(fi_av_insert(node->av, &name, 1, &address, 0, NULL), 1);
    return address;
}

struct fid_mr *node_register(struct node *node, void *start, size_t length, uint64_t access)
{
    struct fid_mr *region;

    OK(fi_mr_reg(node->domain, start, length, access, 0, 1000 + adopted_count, 0, &region, NULL));
    rig_adopt(&region->fid);
    return region;
}

void pair_open(struct wishes wishes)
{
    sender = node_open(wishes);
    receiver = is_alone ? sender : node_open(wishes);
    sender->peer = node_insert(sender, name_of(receiver->ep));
    if (!is_alone)
        receiver->peer = node_insert(receiver, name_of(sender->ep));
}

void pair_flush(void)
{
    void *context = NULL;
    struct fi_cq_tagged_entry entry;

    OK(receive_with(receiver, NULL, 0, FLUSH_TAG, &context, FI_COMPLETION));
    POST(fi_tinject(sender->ep, NULL, 0, sender->peer, FLUSH_TAG));
    AWAIT(fi_cq_read(receiver->rx, &entry, 1) == 1);
    assert_ptr_equal(entry.op_context, &context);
}

void pair_connect(void)
{
    pair_open((struct wishes){ 0 });
    pair_flush();
}

bool poll_event(struct fid_cq *cq, struct event *event)
{
    struct fi_cq_tagged_entry entry;

    *event = (struct event){ .source = FI_ADDR_NOTAVAIL };
    ssize_t result = fi_cq_readfrom(cq, &entry, 1, &event->source);

    if (result == -FI_EAGAIN)
        return false;
    if (result == -FI_EAVAIL) {
        EQUAL(fi_cq_readerr(cq, &event->entry, 0), 1);
        assert_true(event->entry.err > 0);
    } else {
        EQUAL(result, 1);
        memcpy(&event->entry, &entry, sizeof(entry));
    }
    return true;
}

struct event next_event(struct fid_cq *cq)
{
    struct event event;

    AWAIT(poll_event(cq, &event));
    return event;
}

struct event expect_error(struct fid_cq *cq, const void *context, int error)
{
    struct event event = next_event(cq);

    EQUAL(event.entry.err, error);
    assert_ptr_equal(event.entry.op_context, context);
    return event;
}

struct event expect_done(struct fid_cq *cq, const void *context)
{
    return expect_error(cq, context, 0);
}

void expect_many_done(struct fid_cq *cq, unsigned count)
{
    while (count--)
        EQUAL(next_event(cq).entry.err, 0);
}

void expect_nothing(struct fid_cq *cq)
{
    struct event event;

    for (unsigned i = 0; i < IDLE_PASSES; i++) {
        progress_nodes();
        assert_false(poll_event(cq, &event));
    }
}

void expect_bytes(uint8_t *buffer, const uint8_t *data, size_t length)
{
    OK(memcmp(buffer, data, length));
    EQUAL(buffer[length], UNTOUCHED);
    memset(buffer, UNTOUCHED, length);
}

void expect_untouched(const uint8_t *buffer, size_t length)
{
    EQUAL(buffer[0], UNTOUCHED);
    OK(memcmp(buffer, buffer + 1, length - 1));
}

ssize_t send_with(struct node *node, const void *data, size_t length, uint64_t tag, void *context,
                  uint64_t flags)
{
    struct iovec part = { (void *)data, length };

    return fi_tsendmsg(
        node->ep, &(struct fi_msg_tagged){ &part, NULL, 1, node->peer, tag, 0, context, 0 }, flags);
}

ssize_t receive_with(struct node *node, void *buffer, size_t length, uint64_t tag, void *context,
                     uint64_t flags)
{
    struct iovec part = { buffer, length };

    return fi_trecvmsg(
        node->ep, &(struct fi_msg_tagged){ &part, NULL, 1, node->peer, tag, 0, context, 0 }, flags);
}

ssize_t write_with(struct node *node, const void *data, size_t length, uint64_t at, uint64_t key,
                   void *context, uint64_t flags)
{
    struct iovec part = { (void *)data, length };
    struct fi_rma_iov target = { at, length, key };

    return fi_writemsg(node->ep,
                       &(struct fi_msg_rma){ &part, NULL, 1, node->peer, &target, 1, context, 0 },
                       flags);
}
