/* What the fuzzers share: two nodes, and between them a meddler that the input directs.
 *
 * An input is a word that picks the devices, and then steps.  Since the meddler changes real
 * packets, its work gets past ids, cookies and PSNs, and deep into a connection's state.  Data may
 * then be wrong, and connections may break.  A crash, a leak, a byte outside a buffer, a request
 * that outlives its node or a broken rule of the device is a finding. */
#pragma once

#include "world/node.h"

enum { STAGE_MAX_PLOTS = 16 };

struct step {
    uint8_t action; /* an index into the fuzzer's table, modulo its size */
    uint8_t side, what, how;
    uint32_t value;
};

/* What is to be done to a coming packet. */
struct plot {
    struct step step; /* `what` is the opcode, and `side` says how many such packets pass first */
    struct packet *(*apply)(struct packet *packet, const struct step *step);
};

struct stage {
    struct world world;
    struct node nodes[2];
    struct node_spec specs[2];
    uint32_t spare_bits; /* of the first word, for the fuzzer's own use */
    struct plot plots[STAGE_MAX_PLOTS];
    unsigned plot_count;
    struct packet *last[UINT8_MAX + 1]; /* by opcode */
    unsigned allocations_to_pass, allocations_to_fail;
    unsigned cut_rails; /* a bit for each */
    unsigned events_left;
    size_t blocks_before;
};

typedef void action_fn(struct stage *stage, const struct step *step);

/* Takes the input's first word, and sets `specs` by it. */
struct stage *stage_prepare(const uint8_t **input, size_t *size);
void stage_open(struct stage *stage);
void stage_run(struct stage *stage, uint64_t duration);
void stage_play(struct stage *stage, action_fn *const *actions, size_t action_count,
                const uint8_t *input, size_t size);
void stage_close(struct stage *stage);

/* The address of node @side for the other; NULL without memory. */
struct peer *stage_peer(struct stage *stage, unsigned side);

/* stage.c: the users' actions, and the machines'. */
action_fn act_send, act_receive, act_transfer, act_wait, act_connect, act_disconnect, act_close,
    act_restart, act_starve, act_upset_device, act_narrow_path, act_cut_rails;

/* meddler.c */
action_fn act_mishandle, act_edit_header, act_edit_payload, act_resize, act_replay;

/* @apply returns the packet that goes on, or frees it and returns NULL. */
void meddler_plot(struct stage *stage, const struct step *step,
                  struct packet *(*apply)(struct packet *packet, const struct step *step));
void meddler_link(struct world *world, struct packet *packet, uint64_t delay);

/* Changes one of @count words, as @step says. */
void meddler_edit_word(void *words, size_t count, const struct step *step);

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size);
