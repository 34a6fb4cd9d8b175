/* The objects that the user opens.  Each counts what is bound to it, or was opened from it, and
 * cannot be closed until that has been. */
#pragma once

#include "core/endpoint.h"
#include "fabric/address_table.h"
#include "fabric/signal.h"

struct fabric {
    struct fid_fabric fid;
    _Atomic unsigned users;
};

/* Memory that peers may name by a key. */
struct region {
    struct fid_mr fid; /* its `key` is that of domain.regions */
    struct domain *domain;
    uint8_t *start;
    uint64_t length;
    uint64_t base; /* what peers call `start` */
    uint64_t access;
    _Atomic(struct counter *) counter; /* of writes to it, or NULL */
    bool is_listed;
    _Atomic unsigned users; /* operations under way */
};

struct domain {
    struct fid_domain fid;
    struct fabric *fabric;
    _Atomic unsigned users;
    int mr_mode;
    bool has_virtual_addresses, chooses_keys, has_gpu;

    pthread_mutex_t lock; /* for `endpoints`, and for changes to an address vector */
    struct list endpoints;

    pthread_mutex_t regions_mutex; /* which also makes the atomic operations atomic */
    struct map regions;
    uint64_t random;
};

struct av {
    struct fid_av fid;
    struct domain *domain;
    _Atomic unsigned users;
    struct address_table table;
};

/* What a completion queue and a counter share: the endpoints that a reader makes progress on. */
struct waitable {
    struct lock lock;
    struct fabric_ep **sources;
    unsigned source_count;
    unsigned watchers; /* sleepers, and one for a descriptor; each counts in its sources' too */
    struct signal signal;
};

/* An entry of a completion queue.  Each format is a prefix of `entry`. */
struct completion {
    struct list link;
    struct fi_cq_tagged_entry entry;
    uint64_t overflow; /* the bytes that were cut off */
    fi_addr_t source;
    int error;
};

struct cq {
    struct fid_cq fid;
    struct domain *domain;
    struct waitable waitable;
    size_t entry_size;
    unsigned turn; /* of its sources; with the waitable's lock */

    /* With the signal's mutex.  Most completions never come here; see harvest.h. */
    struct list completions;
    _Atomic bool has_completions;
    _Atomic uint64_t signals, signals_taken; /* by fi_cq_signal() */
};

struct counter {
    struct fid_cntr fid;
    struct domain *domain;
    struct waitable waitable;
    _Atomic unsigned regions; /* that are bound to it */
    _Atomic uint64_t value, errors;
    _Atomic uint64_t errors_seen; /* when the user last read or set them, or was told of them */
};

enum counted {
    COUNT_SEND,
    COUNT_RECV,
    COUNT_READ,
    COUNT_WRITE,
    COUNT_REMOTE_READ,
    COUNT_REMOTE_WRITE,
    COUNTED
};

/* The sending or the receiving side of an endpoint. */
struct side {
    struct cq *cq;     /* or NULL */
    uint64_t op_flags; /* for the calls that take no flags */
    uint64_t forced;   /* FI_COMPLETION, unless completion is selective */
};

struct fabric_ep {
    struct endpoint core;
    struct fid_ep fid;
    uint64_t caps;
    struct side transmit, receive;

    /* With the core's lock. */
    struct remote **remotes; /* by address; NULL until it is first used, and before fi_enable() */
    uint64_t remote_room;
    struct counter *counters[COUNTED];
    struct completion *spare; /* so that reporting a request cannot fail */
    struct list operations;   /* all that exist */
    struct list busy_remotes; /* those with operations that wait */
    struct ids operation_ids;
    uint32_t peers_failed; /* as of the last look at the busy ones */
    size_t queue_size;     /* injects and operations that may be under way to each peer */
    size_t least_multi_receive;
    bool is_deferring; /* any remote may be */
    bool is_enabled;

    struct av *av;
    struct domain *domain;
    struct list in_domain;
};

static ALWAYS_INLINE struct fabric_ep *fabric_ep_of(struct fid_ep *fid)
{
    return container_of(fid, struct fabric_ep, fid);
}

static ALWAYS_INLINE struct fabric_ep *fabric_ep_of_core(struct endpoint *core)
{
    return container_of(core, struct fabric_ep, core);
}

static inline struct domain *domain_of(struct fid_domain *fid)
{
    return container_of(fid, struct domain, fid);
}

/* Each in the file of its object. */
int domain_open(struct fid_fabric *parent, struct fi_info *info, struct fid_domain **out,
                void *context);
int eq_open(struct fid_fabric *parent, struct fi_eq_attr *attr, struct fid_eq **out, void *context);
int av_open(struct fid_domain *parent, struct fi_av_attr *attr, struct fid_av **out, void *context);
int cq_open(struct fid_domain *parent, struct fi_cq_attr *attr, struct fid_cq **out, void *context);
int counter_open(struct fid_domain *parent, struct fi_cntr_attr *attr, struct fid_cntr **out,
                 void *context);
int endpoint_open(struct fid_domain *parent, struct fi_info *info, struct fid_ep **out,
                  void *context);

/* fi_trywait() for one object. */
int eq_try_wait(struct fid *fid);
int cq_try_wait(struct fid *fid);
int counter_try_wait(struct fid *fid);

extern struct fi_ops_mr region_ops;
extern struct fi_ops_msg message_ops;
extern struct fi_ops_tagged tagged_ops;
extern struct fi_ops_rma rma_ops;
extern struct fi_ops_atomic atomic_ops;

int atomic_query(struct fid_domain *domain, enum fi_datatype datatype, enum fi_op op,
                 struct fi_atomic_attr *attr, uint64_t flags);
