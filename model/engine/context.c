#include "context.h"
#include "file.h"
#include "flow.h"
#include "pio.h"
#include "receive.h"
#include "sdma.h"
#include "stats.h"
#include "sysfs.h"
#include "tid.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static struct context *contexts;

size_t context_mapping_length(const struct context *context, enum mapping_type type)
{
    size_t headers = round_up((size_t)options.header_count * options.header_size, PAGE);
    size_t eager = (size_t)options.eager_count * options.eager_size;
    size_t sharers = context->key.subctxt_cnt;
    const size_t lengths[MAPPING_TYPES] = {
        [MAPPING_PIO] = options.credits * BLOCK,
        [MAPPING_PIO_SOP] = options.credits * BLOCK,
        [MAPPING_CREDITS] = PAGE,
        [MAPPING_HEADERS] = headers,
        [MAPPING_EAGER] = eager,
        [MAPPING_REGISTERS] = PAGE,
        [MAPPING_EVENTS] = PAGE,
        [MAPPING_STATUS] = PAGE,
        [MAPPING_TAIL] = options.flags & HFI1_CAP_DMA_RTAIL ? PAGE : 0,
        [MAPPING_SHARED_REGISTERS] = sharers ? PAGE : 0,
        [MAPPING_SHARED_HEADERS] = sharers * headers,
        [MAPPING_SHARED_EAGER] = sharers * eager,
        [MAPPING_COMPLETIONS] = options.sdma_ring * sizeof(struct hfi1_sdma_comp_entry),
    };

    return type < MAPPING_TYPES ? round_up(lengths[type], PAGE) : 0;
}

unsigned context_send_number(const struct context *context)
{
    return options.send_context - (context->number - FIRST_USER_CONTEXT);
}

size_t context_data_offset(const struct context *context, enum mapping_type type, unsigned sub)
{
    size_t offset = context->offsets[type];

    if (type == MAPPING_CREDITS)
        return offset + context_send_number(context) * BLOCK % PAGE;
    if (type == MAPPING_EVENTS)
        return offset + (context->number * HFI1_MAX_SHARED_CTXTS + sub) * sizeof(uint64_t) % PAGE;
    if (type == MAPPING_COMPLETIONS)
        return offset + sub * context_mapping_length(context, type);
    return offset;
}

void *context_data(const struct context *context, enum mapping_type type, unsigned sub)
{
    return (char *)context->view + context_data_offset(context, type, sub);
}

static void lay_out(struct context *context)
{
    context->offsets[MAPPING_REGISTERS] = offsetof(struct context_view, registers);
    context->offsets[MAPPING_PIO_SOP] = offsetof(struct context_view, sop);
    context->size = sizeof(struct context_view);
    for (enum mapping_type type = MAPPING_PIO; type < MAPPING_TYPES; type++) {
        if (context->offsets[type])
            continue;
        context->offsets[type] = context->size;
        context->size += context_mapping_length(context, type) *
                         (type == MAPPING_COMPLETIONS ? context_sharers(context) : 1);
    }
}

/* That of a user without CAP_SYS_ADMIN, even for root, whose key of 0 would hide mistakes. */
static unsigned job_key(void)
{
    unsigned key = getuid() & 0xffff;

    return key < 64 ? key | 0x8000 : key;
}

struct context *context_create(struct unit *unit, const struct hfi1_user_info *key)
{
    unsigned index = 0;

    if (!unit_free_contexts(unit))
        return NULL;
    while (unit->contexts[index])
        index++;

    struct context *context = allocate(sizeof(*context));
    *context = (struct context){ .next = contexts,
                                 .unit = unit,
                                 .number = FIRST_USER_CONTEXT + index,
                                 .key = *key,
                                 .job_key = job_key() };
    lay_out(context);
    context->view = shared_memory_create(context->size, &context->memory);
    context->tids = allocate(options.tids * sizeof(struct tid_entry));
    pio_init(context);
    receiver_init(context);
    flows_restore(context, unit->left_flows[index]);
    context_show_status(context);
    contexts = unit->contexts[index] = context;
    sysfs_show_contexts(unit);
    stats.contexts++;
    stats.shared_contexts += key->subctxt_cnt > 1;
    return context;
}

void context_destroy(struct context *context)
{
    unsigned index = context->number - FIRST_USER_CONTEXT;
    struct context **link = &contexts;

    while (*link != context)
        link = &(*link)->next;
    *link = context->next;
    flows_save(context, context->unit->left_flows[index]);
    context->unit->contexts[index] = NULL;
    sysfs_show_contexts(context->unit);
    munmap(context->view, context->size);
    close(context->memory);
    free(context->tids);
    free(context);
}

pid_t context_user(const struct context *context)
{
    for (unsigned sub = 0; sub < context_sharers(context); sub++)
        if (context->files[sub])
            return context->files[sub]->owner;
    return 0;
}

void context_show_status(struct context *context)
{
    const uint64_t present = HFI1_STATUS_INITTED | HFI1_STATUS_CHIP_PRESENT;
    const struct unit *unit = context->unit;
    struct hfi1_status *status = context_data(context, MAPPING_STATUS, 0);

    if (unit->dead)
        snprintf(status->freezemsg, PAGE - sizeof(*status), "the model was told to fail");
    atomic_thread_fence(memory_order_release);
    status->dev = present | (unit->dead ? HFI1_STATUS_HWERROR : 0);
    status->port = present | (unit->link.lid ? HFI1_STATUS_IB_CONF : 0) |
                   (unit->shown == LINK_ACTIVE ? HFI1_STATUS_IB_READY : 0);
}

void context_raise_event(struct context *context, uint64_t event)
{
    for (unsigned sub = 0; sub < context_sharers(context); sub++)
        if (context->files[sub])
            *context->files[sub]->events |= event;
}

void context_freeze(struct context *context)
{
    /* A context that is halted already does not learn of the freeze, and its reset will leave
     * receive stopped. */
    context->frozen |= !context->pio.halted;
    for (unsigned sub = 0; sub < context_sharers(context); sub++)
        if (context->files[sub])
            sdma_abort_all(context->files[sub]);
    context_raise_event(context, HFI1_EVENT_FROZEN);
}

void context_reset(struct context *context)
{
    if (context->frozen && context->receiver.stopped)
        receiver_restart(context);
    context->frozen = false;
    pio_reset(context);
    stats.resets++;
}

static void wake_if_wanted(struct context *context)
{
    struct context_view *view = context->view;

    if (view->wants_any && view_has_headers(view) && atomic_exchange(&view->wants_any, false))
        files_wake(context);
}

bool contexts_step(int64_t now)
{
    bool more = false;

    for (struct context *context = contexts; context; context = context->next) {
        pio_drain(context);
        for (unsigned sub = 0; sub < context_sharers(context); sub++)
            if (context->files[sub])
                more |= sdma_step(context->files[sub], now);
    }
    for (struct context *context = contexts; context; context = context->next)
        wake_if_wanted(context);
    return more;
}

void contexts_inspect(void)
{
    for (struct context *context = contexts; context; context = context->next) {
        pio_inspect(context);
        flows_take_writes(context);
    }
}
