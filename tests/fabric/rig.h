/* Two processes, each with a libfabric endpoint of the psm2 provider, and a socket between them. */
#ifndef FABRIC_RIG_H
#define FABRIC_RIG_H

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <stdbool.h>

#define EXPECT(condition) expect(condition, #condition, __LINE__)
#define OK(call) expect_success(call, #call, __LINE__)

enum { LARGEST = 1 << 21, MAX_CHANNELS = 2, WINDOW_KEY = 42 };

/* A way to the peer: a plain endpoint, or a pair of contexts of a scalable one. */
struct channel {
    struct fid_ep *tx, *rx;
    fi_addr_t peer;
};

struct rig {
    int rank, socket;
    bool auto_progress, scalable;
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_cq *cq;
    struct fid_ep *ep;
    struct fid_mr *mr;
    struct channel channels[MAX_CHANNELS];
    int channel_count;
    _Alignas(8) unsigned char window[LARGEST]; /* the peer reaches it by offset */
};
extern struct rig rig;

/* Give the first member to libfabric as the context of a call. */
struct operation {
    struct fi_context2 context;
    bool done;
    struct fi_cq_err_entry result;
};

void expect(bool holds, const char *condition, int line);
void expect_success(long result, const char *call, int line);

/* Needs the rig's first four members set. */
void rig_open(void);
void rig_close(void);

/* Waits for an operation to end, well or not, and makes it ready for another use. */
struct fi_cq_err_entry finish(struct operation *operation);

/* Waits for an operation to end well. */
struct fi_cq_err_entry succeed(struct operation *operation);

/* Waits for the peer. With automatic progress it does so outside libfabric. */
void barrier(void);

#endif
