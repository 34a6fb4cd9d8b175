/* The traffic that is measured: the same for every library, and checked as it arrives. */
#ifndef PATTERNS_H
#define PATTERNS_H

#include <stddef.h>

/* Plays this side's part in @repeats of the pattern @name, after one untimed repeat
 * in which every byte is checked. Returns the seconds that a message took, on average, and in
 * @elapsed those of all the repeats. */
double pattern_measure(const char *name, int side, size_t size, long repeats, double *elapsed);

#endif
