/* Runs the program's ranks as processes, and watches them. */
#pragma once

#include <stdbool.h>

struct job_options {
    bool is_over_udp;
    int deadline_s; /* the longest that no rank may advance */
};

/* If the program fails, this prints why, and the step that each rank was at. */
bool job_run(const struct job_options *options);
