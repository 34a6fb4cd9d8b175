#ifndef MODEL_OPTIONS_H
#define MODEL_OPTIONS_H

#include "fault_kinds.h"

#include <stdbool.h>
#include <stdint.h>

enum { MAX_UNITS = 8, MAX_CONTEXTS = 128, MAX_MTU = 10240, MAX_RUN_PAGES = 512 };

/* How a driver differs from that of Linux 6.1. */
enum quirk {
    QUIRK_OLD_TIDS = 1 << 0,        /* no ENOSPC; an invalidated entry stays live */
    QUIRK_SINGLE_PIN = 1 << 1,      /* a page can be registered only once */
    QUIRK_IOMMU = 1 << 2,           /* an IOMMU translates, unless --iommu says otherwise */
    QUIRK_NO_FILE_TIDS = 1 << 3,    /* no TIDs on shared mappings of disk files */
    QUIRK_NO_EAGER_MAP = 1 << 4,    /* the eager buffers can be mapped only behind an IOMMU */
    QUIRK_SELINUX = 1 << 5,         /* SET_PKEY changes the job key */
    QUIRK_SDMA_EXTENSION = 1 << 6,  /* bit 15 of the control word has a meaning */
    QUIRK_GPU = 1 << 7,             /* flag 63, and requests of version 2 */
    QUIRK_CC_SETTINGS = 1 << 8,     /* the spelling of the congestion settings file */
    QUIRK_ONE_VECTOR = 1 << 9,      /* an SDMA packet cannot go on into the next vector */
    QUIRK_READ_FIRST = 1 << 10,     /* see first_touch.h */
    QUIRK_CONTIGUOUS_DMA = 1 << 11, /* DMA buffers are contiguous behind an IOMMU too */
    QUIRK_DMA_MMAP = 1 << 12,       /* they are mapped by the DMA layer, and not by their address */
    QUIRK_CREDIT_FIX = 1 << 13,     /* which is told the right page of credit words */
};

struct options {
    unsigned procs_per_node, units, contexts, lmc, pkey;
    unsigned down_units, init_units, full_units, hidden_units; /* a bit for each */
    int numa_nodes[MAX_UNITS];
    bool separate_rails, renamed, no_ipoib, no_permission, congestion_control;

    uint64_t flags; /* runtime_flags */
    unsigned quirks, chip, driver_minor, rec_cpu, mtu;
    const char *release, *iommu; /* of the kernel; the type of the adapters' group, or NULL */
    unsigned send_context, credits, credit_threshold;
    unsigned header_count, header_size, eager_count, eager_size;
    unsigned sdma_ring, sdma_delay;
    unsigned tids, tid_pages, memlock, unpinnable;

    unsigned link_delay, link_outage, freeze_time;
    bool quick_linkup, early_vl15;

    unsigned seed, faults[FAULT_KINDS], bad_tid, kill_sharer, strike_recovery;
    bool chaos, kill_in_body, damage_advances_flow, busy_after_ecomm, tail_hides_sequence;

    bool stats, strict_exit, list_rules;
    const char *pcap, *inject;
    char **command;
};

enum { NO_MEMLOCK_LIMIT = UINT32_MAX >> 1 };

extern struct options options;

/* Ends the program on a bad option, and after --help. */
void options_parse(char **arguments);

#endif
