#include "base/timer.h"

static void attach(struct timer **owner, struct timer *timer)
{
    *owner = timer;
    if (timer)
        timer->owner = owner;
}

/* Joins two heaps.  The result's sibling and owner are left to the caller. */
static struct timer *meld(struct timer *a, struct timer *b)
{
    if (!a || !b)
        return a ? a : b;
    struct timer *root = b->due < a->due ? b : a;
    struct timer *below = root == a ? b : a;

    attach(&below->sibling, root->child);
    attach(&root->child, below);
    return root;
}

/* Joins a row of siblings: in pairs from the left, then the pairs from the right. */
static struct timer *meld_row(struct timer *row)
{
    struct timer *pairs = NULL, *root = NULL;

    while (row) {
        struct timer *first = row, *second = row->sibling;

        row = second ? second->sibling : NULL;
        first = meld(first, second);
        first->sibling = pairs;
        pairs = first;
    }
    while (pairs) {
        struct timer *pair = pairs;

        pairs = pair->sibling;
        root = meld(root, pair);
    }
    return root;
}

static void add_heap(struct timers *timers, struct timer *heap)
{
    attach(&timers->first, meld(timers->first, heap));
    if (timers->first)
        timers->first->sibling = NULL;
}

void timer_set(struct timers *timers, struct timer *timer, uint64_t due)
{
    if (timer->due != NEVER) {
        attach(timer->owner, timer->sibling);
        add_heap(timers, meld_row(timer->child));
    }
    timer->due = due;
    if (due != NEVER) {
        timer->child = NULL;
        add_heap(timers, timer);
    }
}
