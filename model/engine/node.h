/* Nodes, and which process runs on which. */
#ifndef MODEL_NODE_H
#define MODEL_NODE_H

#include "unit.h"

#include <sys/types.h>

struct node {
    unsigned number;
    unsigned processes, files;
    struct unit units[];
};

void nodes_init(void);
void nodes_step(int64_t now);
bool nodes_are_recovering(void);
bool node_is_recovering(const struct node *node);

/* Finds the node of @pid, or gives it one: number @wanted, unless that is UINT64_MAX.  @opening
 * tells that it opens a device.  Returns 0 or a negative errno. */
int node_of_process(pid_t pid, uint64_t wanted, bool opening, struct node **node);

struct unit *unit_of_lid(unsigned lid);
/* Counts through the units of all nodes; NULL past the last. */
struct unit *unit_at(unsigned index);

#endif
