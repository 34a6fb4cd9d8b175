/* Circular doubly linked lists, with the links inside their entries. */
#pragma once

#include "base/compiler.h"

struct list {
    struct list *next, *prev;
};

static inline void list_init(struct list *head)
{
    head->next = head->prev = head;
}

/* Also tells whether an entry that list_init() or list_detach() left is still in no list. */
static inline bool list_is_empty(const struct list *head)
{
    return head->next == head;
}

/* Puts @entry before @at, which is the end of the list if @at is its head. */
static inline void list_append(struct list *at, struct list *entry)
{
    struct list *prev = at->prev;

    entry->next = at;
    entry->prev = prev;
    prev->next = entry;
    at->prev = entry;
}

static inline void list_remove(struct list *entry)
{
    struct list *next = entry->next, *prev = entry->prev;

    prev->next = next;
    next->prev = prev;
}

/* Removes @entry, if it is in a list, and leaves it recognisably in none. */
static inline void list_detach(struct list *entry)
{
    list_remove(entry);
    list_init(entry);
}

static inline void list_move(struct list *to, struct list *entry)
{
    list_remove(entry);
    list_append(to, entry);
}

/* Moves the entries of @from that come before @stop, at least one, to the end of @to. */
static inline void list_splice_front(struct list *to, struct list *from, struct list *stop)
{
    struct list *first = from->next, *last = stop->prev;

    from->next = stop;
    stop->prev = from;
    first->prev = to->prev;
    to->prev->next = first;
    last->next = to;
    to->prev = last;
}

/* Moves every entry of @from to the end of @to. */
static inline void list_splice(struct list *to, struct list *from)
{
    if (!list_is_empty(from))
        list_splice_front(to, from, from);
}

/* Removes and returns the first entry of a list that is not empty. */
static inline struct list *list_pop(struct list *head)
{
    struct list *entry = head->next;

    head->next = entry->next;
    entry->next->prev = head;
    return entry;
}

#define list_for_each(at, head) \
    for (struct list * (at) = (head)->next; (at) != (head); (at) = (at)->next)

/* The body may remove @at, and no other entry. */
#define list_for_each_safe(at, head)                                                 \
    for (struct list * (at) = (head)->next, *at##_next = (at)->next; (at) != (head); \
         (at) = at##_next, at##_next = (at)->next)
