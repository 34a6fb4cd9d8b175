/* Bring-up of the link between an adapter and its switch port, behind which the fabric manager
 * sits.  The link has its own clock, which only link_advance moves.
 *
 * An end that has finished the exchange trains for a while, then can receive, and says so.  It
 * sees link-up once it has also heard that from the far end.  VL15 credits are held back until
 * then, so that no management packet can reach an end that is still training. */
#ifndef MODEL_LINK_H
#define MODEL_LINK_H

#include <stdbool.h>
#include <stdint.h>

enum link_state { LINK_DOWN, LINK_POLLING, LINK_EXCHANGE, LINK_INIT, LINK_ARMED, LINK_ACTIVE };
enum link_side { ADAPTER_END, SWITCH_END };
enum { LINK_WIRE_SIGNALS = 64 };

struct link_end_config {
    int64_t training;     /* from the exchange until this end can receive */
    unsigned unit_code;   /* it allocates its buffer in units of 8 << code bytes */
    unsigned vl15_buffer; /* in those units */
};

struct link_config {
    struct link_end_config ends[2];
    int64_t delay;      /* one way */
    unsigned lid;       /* that the manager assigns */
    bool managed;       /* otherwise the link stays in Init */
    bool quick;         /* no exchange */
    bool early_credits; /* the mistake: VL15 credits at the exchange */
};

/* What an end may send. */
struct credit_register {
    unsigned unit_code, total, shared_limit, vl15_limit, data_limit;
};

struct link_end {
    enum link_state state;
    struct credit_register credits;
    unsigned cached_vl15, vl15_spent;
    bool can_receive, far_can_receive;
    int64_t enable_at, trained_at;
    int outgoing; /* the management packet that waits for credits; negative if none */
};

struct link {
    struct link_config config;
    int64_t now, retry_at;
    struct link_end ends[2];
    unsigned lid;        /* of the adapter; 0 until assigned */
    int next_step;       /* of the manager */
    unsigned sent, lost; /* management packets */
    struct link_signal {
        int64_t arrival;
        enum link_side to;
        int kind;
        unsigned first, second;
    } wire[LINK_WIRE_SIGNALS];
    unsigned wire_head, wire_tail;
};

/* The link starts down. */
void link_init(struct link *link, const struct link_config *config);
/* Has one end begin to poll, @after from now. */
void link_enable(struct link *link, enum link_side side, int64_t after);
void link_drop(struct link *link);
/* The time until something happens, or INT64_MAX. */
int64_t link_next_event(const struct link *link);
void link_advance(struct link *link, int64_t elapsed);
bool link_carries_data(const struct link *link);

#endif
