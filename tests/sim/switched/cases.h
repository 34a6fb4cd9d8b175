/* The cases.  Each runs at one point of its grid, and prints a line for each of its variants. */
#pragma once

#include "switched/bed.h"

struct point {
    const char *name; /* of the case */
    struct fabric_spec network;
    bool is_long;
};

#define MEASURED (3 * SECOND)

/* report.c */

/* Prints the figures in @format, the verdict, and what @bed has counted: the drops and marks of all
 * ports, the resends and receive overflows of all nodes, and the queue of ROOT_HOST's port. */
PRINTF_LIKE(4, 5)
void report(const struct point *point, const struct bed *bed, bool is_ok, const char *format, ...);
unsigned report_failures(void);
uint64_t count_drops(const struct bed *bed);

static inline double mbit_of(uint64_t bytes, uint64_t duration)
{
    return 8.0 * (double)bytes * MICROSECOND / (double)duration;
}

/* cases_sharing.c */
void case_beside_tcp(const struct point *point);
void case_own_flows(const struct point *point);
void case_separate_jobs(const struct point *point);
void case_stalling_port(const struct point *point);

/* cases_company.c */
void case_busy_hosts(const struct point *point);
void case_light_company(const struct point *point);

/* cases_goodput.c */
void case_alone(const struct point *point);
void case_random_loss(const struct point *point);
void case_reordering(const struct point *point);
void case_stock_buffers(const struct point *point);
void case_receiver_pauses(const struct point *point);
void case_ecn(const struct point *point);
void case_outage(const struct point *point);
void case_two_way(const struct point *point);
void case_fast_alone(const struct point *point);

/* cases_latency.c */
void case_request_reply_loss(const struct point *point);
void case_own_bulk_p99(const struct point *point);
void case_other_bulk_p99(const struct point *point);
void case_after_lone_packets(const struct point *point);
void case_few_reports(const struct point *point);
void case_mix(const struct point *point);

/* cases_collective.c */
void case_incast_drops(const struct point *point);
void case_incast_worst(const struct point *point);
void case_crowded_incast(const struct point *point);
void case_lost_tail(const struct point *point);
void case_late_sender(const struct point *point);
void case_all_to_all(const struct point *point);
void case_all_to_all_beside_tcp(const struct point *point);
void case_many_ranks(const struct point *point);
void case_incast_1000(const struct point *point);
