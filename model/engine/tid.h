/* The entries through which expected packets reach user memory. */
#ifndef MODEL_TID_H
#define MODEL_TID_H

#include "file.h"

struct tid_entry {
    struct file *file; /* NULL while free */
    uint64_t address;
    unsigned pages;
    bool invalidated; /* its owner has been told */
    bool disabled;
    /* The pages that have left the address space, and that the entry alone still reaches. */
    uint64_t stale[MAX_RUN_PAGES / 64];
};

/* The three ioctls; they return 0 or a negative errno. */
int tids_update(struct file *file, pid_t pid, struct hfi1_tid_info *info);
int tids_free(struct file *file, pid_t pid, struct hfi1_tid_info *info);
int tids_read_invalidated(struct file *file, pid_t pid, struct hfi1_tid_info *info);

void tids_free_all(struct file *file);
/* @pid gives up these pages; @reported tells whether the kernel informs the driver. */
void tids_lose_pages(pid_t pid, uint64_t address, uint64_t length, bool reported);
void tids_have_lost_pages(pid_t pid, uint64_t address, uint64_t length);

/* Whether the entries that an expected packet names can take its payload. */
bool tids_accept(const struct context *context, const struct packet *packet);
/* Only for a packet that they accept. */
void tids_store(const struct context *context, const struct packet *packet);

#endif
