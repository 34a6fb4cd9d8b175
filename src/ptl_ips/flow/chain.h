/* A list whose head is one pointer, to its first entry, for structs of which there are very many.
 * The entries form a circle without it.  All zeroes is an empty chain. */
#pragma once

#include "base/list.h"

struct chain {
    struct list *first;
};

static inline void chain_append(struct chain *chain, struct list *entry)
{
    if (chain->first) {
        list_append(chain->first, entry);
    } else {
        list_init(entry);
        chain->first = entry;
    }
}

/* Puts @entry before @at, or at the end if @at is NULL. */
static inline void chain_insert(struct chain *chain, struct list *at, struct list *entry)
{
    if (at)
        list_append(at, entry);
    else
        chain_append(chain, entry);
    if (at == chain->first)
        chain->first = entry;
}

/* NULL after the last entry. */
static inline struct list *chain_next(const struct chain *chain, const struct list *entry)
{
    return entry->next == chain->first ? NULL : entry->next;
}

/* Of a chain that is not empty. */
static inline struct list *chain_last(const struct chain *chain)
{
    return chain->first->prev;
}

static inline void chain_remove(struct chain *chain, struct list *entry)
{
    if (entry->next == entry) {
        chain->first = NULL;
        return;
    }
    if (entry == chain->first)
        chain->first = entry->next;
    list_remove(entry);
}

/* The body may remove @at, and no other entry. */
#define chain_for_each(at, chain)                         \
    for (struct list * (at) = (chain)->first, *at##_next; \
         (at) && (at##_next = chain_next(chain, at), true); (at) = at##_next)
