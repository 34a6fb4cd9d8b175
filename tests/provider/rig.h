/* Endpoints of the provider, through libfabric's API alone.  All that a case opens with these calls
 * is closed when it ends. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>
#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CONTEXT(number) ((void *)(uintptr_t)(number))
#define API_VERSION FI_VERSION(1, 17)
#define USUAL_CAPS                                                                            \
    (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE | \
     FI_FENCE | FI_RMA_EVENT)
#define REMOTE_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)
#define NO_CQ_DATA UINT32_C(0xa5c3f00d) /* what stands for none on the wire */

enum {
    KIB = 1024,
    SHORT = 100,
    INJECT = 8 * KIB,  /* the longest inject, and the longest one-sided operation in one message */
    MEDIUM = 20 * KIB, /* still eager */
    LARGE = 300 * KIB, /* a rendezvous */
    ROOM = 1024 * KIB,
    UNTOUCHED = 0,
    DEADLINE_MS = 120000,
};

/* Their names with FI_ draw a warning from the headers of libfabric 2. */
enum { MR_BASIC = 1, MR_SCALABLE = 2, ORDER_STRICT = 0x1ff, ORDER_DATA = 1 << 16 };

enum counted { SENDS, RECEIVES, READS, WRITES, REMOTE_READS, REMOTE_WRITES, COUNTERS };

/* Zero stands for what most cases want. */
struct wishes {
    uint64_t caps, transmit_flags, receive_flags;
    enum fi_cq_format format;
    enum fi_wait_obj wait;
    enum fi_av_type av_type;
    int mr_mode;
    bool is_selective, has_counters;
};

struct node {
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_cq *tx, *rx;
    struct fid_cntr *counters[COUNTERS];
    struct fid_ep *ep;
    fi_addr_t peer;
    bool is_away; /* the rig makes no call for it */
};

struct name {
    uint8_t bytes[FI_NAME_MAX];
};

/* A completion or an error. */
struct event {
    struct fi_cq_err_entry entry;
    fi_addr_t source;
};

extern bool is_alone;                  /* --self: the sender is the receiver */
extern struct node *sender, *receiver; /* of pair_open() */
extern uint8_t sent[ROOM];             /* random, and never UNTOUCHED */
extern uint8_t landed[ROOM];           /* UNTOUCHED when a case begins */

extern const size_t lengths[14]; /* from 0 to LARGE, on both sides of each limit */

int rig_set_up(void **state);
int rig_tear_down(void **state);

/* Defines a file's cases, for main.c. */
#define CASE(function) cmocka_unit_test_setup_teardown(function, rig_set_up, rig_tear_down)
#define GROUP(name, ...)                                              \
    int run_##name(void);                                             \
    int run_##name(void)                                              \
    {                                                                 \
        const struct CMUnitTest cases[] = { __VA_ARGS__ };            \
                                                                      \
        return cmocka_run_group_tests_name(#name, cases, NULL, NULL); \
    }
#define TEST(function) static void function(__attribute__((unused)) void **state)

#define EQUAL(actual, expected) assert_int_equal(actual, expected)
#define OK(call) EQUAL(call, 0)

/* Makes progress for as long as @call asks to be tried again. */
#define POST(call)                                    \
    do {                                              \
        struct patience patience_ = patience_begin(); \
        ssize_t result_;                              \
                                                      \
        while ((result_ = (call)) == -FI_EAGAIN)      \
            rig_wait(&patience_);                     \
        EQUAL(result_, 0);                            \
    } while (0)

#define AWAIT(condition)                                              \
    for (struct patience patience_ = patience_begin(); !(condition);) \
    rig_wait(&patience_)

struct patience {
    uint64_t start_ms;
};

uint64_t now_ms(void);
struct patience patience_begin(void);

/* Makes progress on all nodes, and fails at the deadline. */
void rig_wait(struct patience *patience);

/* Sets a variable until the case ends.  No node may be open yet. */
void rig_set_variable(const char *name, const char *value);

/* Has @fid closed when the case ends, before the nodes are. */
void rig_adopt(struct fid *fid);

/* Hints that name the provider.  The caller frees them. */
struct fi_info *hints_for(uint64_t caps);

struct node *node_open(struct wishes wishes);
void node_close_endpoint(struct node *node);
struct name name_of(struct fid_ep *ep);
fi_addr_t node_insert(struct node *node, struct name name);
struct fid_mr *node_register(struct node *node, void *start, size_t length, uint64_t access);

/* Each has the other as its `peer`.  They connect at the first use. */
void pair_open(struct wishes wishes);
void pair_connect(void);

/* For a queue in the tagged format. */
bool poll_event(struct fid_cq *cq, struct event *event);
struct event next_event(struct fid_cq *cq);
struct event expect_done(struct fid_cq *cq, const void *context);
struct event expect_error(struct fid_cq *cq, const void *context, int error);
void expect_many_done(struct fid_cq *cq, unsigned count);
void expect_nothing(struct fid_cq *cq);

/* @buffer has @length bytes of @data, and the byte after them is UNTOUCHED.  Then it is wiped. */
void expect_bytes(uint8_t *buffer, const uint8_t *data, size_t length);
void expect_untouched(const uint8_t *buffer, size_t length);

/* fi_tsendmsg(), fi_trecvmsg() and fi_writemsg() with one buffer, and the node's peer. */
ssize_t send_with(struct node *node, const void *data, size_t length, uint64_t tag, void *context,
                  uint64_t flags);
ssize_t receive_with(struct node *node, void *buffer, size_t length, uint64_t tag, void *context,
                     uint64_t flags);
ssize_t write_with(struct node *node, const void *data, size_t length, uint64_t at, uint64_t key,
                   void *context, uint64_t flags);

/* Returns once all that the sender has sent so far has reached the receiver, whose queue must be
 * empty. */
void pair_flush(void);
