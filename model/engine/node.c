#include "node.h"
#include "channel.h"
#include "exit_watch.h"
#include "processes.h"
#include "stats.h"
#include "sysfs.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

enum { MAX_NODES = 4096, LAST_UNICAST_LID = 0xbfff };

struct process {
    struct exit_watch exit;
    struct process *next;
    pid_t pid;
    struct node *node;
    bool has_opened;
};

static struct node *nodes[MAX_NODES];
static unsigned node_count;
static struct process *processes;

static unsigned node_limit(void)
{
    return smaller(MAX_NODES, ((LAST_UNICAST_LID >> options.lmc)) / options.units);
}

static struct node *add_node(void)
{
    struct node *node = allocate(sizeof(*node) + options.units * sizeof(struct unit));

    node->number = node_count;
    sysfs_add_node(node->number);
    for (unsigned i = 0; i < options.units; i++)
        unit_init(&node->units[i], node->number, i,
                  (node->number * options.units + i + 1) << options.lmc);
    nodes[node_count++] = node;
    stats.nodes++;
    return node;
}

void nodes_init(void)
{
    add_node();
}

struct unit *unit_at(unsigned index)
{
    unsigned node = index / options.units;

    return node < node_count ? &nodes[node]->units[index % options.units] : NULL;
}

/* The unit that was given @lid at first. */
static struct unit *first_owner(unsigned lid)
{
    return lid >> options.lmc ? unit_at((lid >> options.lmc) - 1) : NULL;
}

struct unit *unit_of_lid(unsigned lid)
{
    struct unit *unit = first_owner(lid);

    if (!unit || !unit_owns_lid(unit, lid))
        unit = first_owner(port_other_lid(lid));
    return unit && unit_owns_lid(unit, lid) ? unit : NULL;
}

void nodes_step(int64_t now)
{
    for (unsigned node = 0; node < node_count; node++)
        for (unsigned i = 0; i < options.units; i++)
            unit_step(&nodes[node]->units[i], now);
}

bool node_is_recovering(const struct node *node)
{
    for (unsigned i = 0; i < options.units; i++)
        if (unit_is_recovering(&node->units[i]))
            return true;
    return false;
}

bool nodes_are_recovering(void)
{
    for (unsigned i = 0; i < node_count; i++)
        if (node_is_recovering(nodes[i]))
            return true;
    return false;
}

static void forget(struct watch *watch)
{
    struct process *process = (struct process *)watch;
    struct process **link = &processes;

    while (*link != process)
        link = &(*link)->next;
    *link = process->next;
    process->node->processes--;
    loop_remove(watch);
    free(process);
}

static struct process *find_process(pid_t pid)
{
    for (struct process *process = processes; process; process = process->next)
        if (process->pid == pid)
            return process;
    return NULL;
}

static void forget_exited(void)
{
    for (struct process *process = processes, *next; process; process = next) {
        next = process->next;
        if (exit_watch_is_due(&process->exit))
            forget(&process->exit.watch);
    }
}

/* A launcher that only read sysfs must not split up the processes that are to share a node. */
static void forget_launchers(pid_t pid)
{
    while ((pid = parent_of(pid)) > 1 && pid != getpid()) {
        struct process *ancestor = find_process(pid);
        if (ancestor && !ancestor->has_opened)
            forget(&ancestor->exit.watch);
    }
}

static struct node *node_with_room(void)
{
    for (unsigned i = 0; i < node_count; i++)
        if (nodes[i]->processes && nodes[i]->processes < options.procs_per_node)
            return nodes[i];
    for (unsigned i = 0; i < node_count; i++) {
        if (nodes[i]->processes || nodes[i]->files)
            continue;
        for (unsigned unit = 0; unit < options.units; unit++)
            if (unit_is_recovering(&nodes[i]->units[unit]))
                unit_recover(&nodes[i]->units[unit]);
        return nodes[i];
    }
    return node_count < node_limit() ? add_node() : NULL;
}

static struct node *choose_node(pid_t pid, uint64_t wanted)
{
    struct node *node = NULL;

    forget_exited();
    if (options.procs_per_node > 1)
        forget_launchers(pid);
    if (wanted == UINT64_MAX) {
        node = node_with_room();
    } else if (wanted < node_limit()) {
        while (node_count <= wanted)
            add_node();
        node = nodes[wanted];
    }
    if (!node)
        say("no node for process %d: there are %u at most, and " NODE_VARIABLE " must name one",
            pid, node_limit());
    return node;
}

int node_of_process(pid_t pid, uint64_t wanted, bool opening, struct node **node)
{
    struct process *process = find_process(pid);

    if (!process) {
        struct node *chosen = choose_node(pid, wanted);
        if (!chosen)
            return -ENODEV;
        process = allocate(sizeof(*process));
        *process = (struct process){ .next = processes, .pid = pid, .node = chosen };
        int error = exit_watch_add(&process->exit, pid, forget);
        if (error) {
            free(process);
            return error;
        }
        processes = process;
        chosen->processes++;
    }
    process->has_opened |= opening;
    *node = process->node;
    return 0;
}
