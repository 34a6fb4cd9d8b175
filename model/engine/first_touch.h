/* The sharers' eager buffers are mapped page by page, as each process touches them.  From Linux 6.2
 * that works only for a read: a write gives SIGSEGV. */
#ifndef MODEL_FIRST_TOUCH_H
#define MODEL_FIRST_TOUCH_H

#include "file.h"

/* Serves the page faults of the mapping that @pid has at @start, through its userfaultfd @faults,
 * which the caller still owns.  Returns 0 or a negative errno. */
int first_touch_watch(const struct file *file, pid_t pid, int faults, uint64_t start);
void first_touch_forget(const struct file *file);

#endif
