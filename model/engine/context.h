/* A send and a receive context, and the memory that their users map. */
#ifndef MODEL_CONTEXT_H
#define MODEL_CONTEXT_H

#include "channel.h"
#include "packet.h"
#include "unit.h"

#include <rdma/hfi/hfi1_user.h>

struct file;
struct tid_entry;

struct pio {
    _Atomic uint64_t *plain; /* the SOP alias is in the view */
    _Atomic uint64_t *credit_word;
    uint64_t filler;      /* in every qword that has not been written */
    unsigned next;        /* the block at which the next packet starts */
    unsigned freed, owed; /* blocks sent; those of them not yet returned */
    uint64_t packets;
    bool halted;
};

struct receiver {
    uint8_t *headers, *eager;
    _Atomic uint64_t *tail_copy;
    unsigned tail, sequence; /* of the next entry */
    unsigned eager_tail, eager_used;
    bool stopped;
};

struct context {
    struct context *next;
    struct unit *unit;
    unsigned number;
    struct hfi1_user_info key; /* that sharers must match */
    struct file *files[HFI1_MAX_SHARED_CTXTS];
    unsigned job_key, pkey;
    bool frozen;
    bool was_stopped; /* its receive; the driver then leaves tail updates on */

    int memory;
    size_t size, offsets[MAPPING_TYPES];
    struct context_view *view; /* at the start of the memory */

    struct pio pio;
    struct receiver receiver;
    uint64_t flows[FLOWS]; /* the words as last seen; any other value was written by software */
    struct tid_entry *tids;
};

/* Returns NULL if the unit has no context free. */
struct context *context_create(struct unit *unit, const struct hfi1_user_info *key);
void context_destroy(struct context *context);

static inline unsigned context_sharers(const struct context *context)
{
    return context->key.subctxt_cnt ? context->key.subctxt_cnt : 1;
}

/* The process to name in a report. */
pid_t context_user(const struct context *context);
unsigned context_send_number(const struct context *context);

/* Page-rounded; 0 if the context has no such mapping. */
size_t context_mapping_length(const struct context *context, enum mapping_type type);
/* Where the data of a subcontext lies in the memory; not always on a page boundary. */
size_t context_data_offset(const struct context *context, enum mapping_type type, unsigned sub);
void *context_data(const struct context *context, enum mapping_type type, unsigned sub);

void context_show_status(struct context *context);
void context_raise_event(struct context *context, uint64_t event);
void context_freeze(struct context *context);
void context_reset(struct context *context);

/* Sends what is ready, and returns whether more is. */
bool contexts_step(int64_t now);
/* The checks that are too slow for every step. */
void contexts_inspect(void);

#endif
