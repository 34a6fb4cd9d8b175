#include "sdma.h"
#include "fabric.h"
#include "faults.h"
#include "stats.h"
#include "user_memory.h"

#include <stdlib.h>

enum { ENGINES = 16, LONGEST_TURN = 32 /* packets */, ABORTED = -2 };
#define ABORT_DELAY (2 * MILLISECOND)

static void set_slot(const struct file *file, unsigned slot, enum hfi1_sdma_comp_state state,
                     int error)
{
    _Atomic uint32_t *ring = context_data(file->context, MAPPING_COMPLETIONS, file->sub);

    if (error)
        ring[2 * slot + 1] = error;
    ring[2 * slot] = state;
}

int sdma_check_slot(struct file *file, pid_t pid, unsigned slot)
{
    unsigned busy = 0;

    if (slot >= options.sdma_ring)
        return rule_broken(RULE_SDMA_SLOT, pid, "slot %u of %u", slot, options.sdma_ring);
    for (const struct sdma_request *request = file->requests; request; request = request->next) {
        if (request->info.comp_idx == slot)
            return rule_broken(RULE_SDMA_SLOT_BUSY, pid, "slot %u", slot);
        busy++;
    }
    if (busy + 1 >= options.sdma_ring)
        return rule_broken(RULE_SDMA_RING_FULL, pid, "%u are in flight", busy);
    return 0;
}

void sdma_queue(struct file *file, struct sdma_request *request)
{
    const struct packet *template = &request->template;
    struct sdma_request **link = &file->requests;

    while (*link)
        link = &(*link)->next;
    *link = request;
    request->engine = (packet_get(template, LRH_DLID) + packet_get(template, PBC_VL)) % ENGINES;
    request->due = clock_now() + (request->doomed ? ABORT_DELAY : options.sdma_delay * MICROSECOND);
    set_slot(file, request->info.comp_idx, QUEUED, 0);
    stats.sdma_requests++;
}

void sdma_finish(struct file *file, struct sdma_request *request, int error)
{
    set_slot(file, request->info.comp_idx, error ? ERROR : COMPLETE, error);
    stats.sdma_aborts += error == ABORTED;
    free(request->tidinfos);
    free(request->data);
    free(request);
}

void sdma_abort_all(struct file *file)
{
    while (file->requests) {
        struct sdma_request *request = file->requests;
        file->requests = request->next;
        sdma_finish(file, request, ABORTED);
    }
}

/* The copy made by writev stands for the pinned pages, and serves if they are unmapped since. */
static void read_again(const struct file *file, struct sdma_request *request)
{
    static uint8_t *current;
    static size_t room;

    if (room < request->length) {
        free(current);
        current = allocate(room = request->length);
    }
    if (!request->length ||
        !user_gather(file->owner, current, request->length, request->vectors,
                     request->vector_count) ||
        memcmp(current, request->data, request->length) == 0)
        return;
    rule_broken(RULE_SDMA_BUFFER_CHANGED, file->owner, "slot %u, %zu bytes at %p",
                request->info.comp_idx, request->length, request->vectors[0].iov_base);
    memcpy(request->data, current, request->length);
}

/* Returns the number of packets sent. */
static unsigned take_turn(struct file *file, struct sdma_request *request)
{
    unsigned count =
        smaller(1 + random_below(LONGEST_TURN), request->info.npkts - request->split.packets);
    struct packet packet;

    if (!request->split.packets)
        read_again(file, request);
    for (unsigned i = 0; i < count; i++) {
        sdma_split_next(request, &request->split, &packet);
        stats.sdma_packets++;
        fabric_send(file->context, file->owner, &packet);
    }
    return count;
}

bool sdma_step(struct file *file, int64_t now)
{
    unsigned engines_taken = 0, sent = 0;

    for (struct sdma_request **link = &file->requests, *request; (request = *link);) {
        bool served = now >= request->due && !(engines_taken >> request->engine & 1);
        engines_taken |= 1U << request->engine;
        if (served && !request->doomed)
            sent += take_turn(file, request);
        if (served && (request->doomed || request->split.packets == request->info.npkts)) {
            *link = request->next;
            sdma_finish(file, request, request->doomed ? ABORTED : 0);
        } else {
            link = &request->next;
        }
    }
    if (sent)
        faults_strike_sender(file->context);
    return sent && file->requests;
}
