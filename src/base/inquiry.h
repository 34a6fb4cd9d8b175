/* What psm2-info --pid and an endpoint agree on.
 *
 * Each endpoint listens on an abstract stream socket.  A caller sends nothing, and is sent a
 * report. That has a record on each line: a kind, and then fields, each after a tab.  A field is
 * `key:number` or `key=text`.  The last record is `end`, or the only one `refused`.  Kinds and keys
 * may be added, but not changed, since the two ends may be of different versions. */
#pragma once

#include "base/compiler.h"

/* The prefix of a socket's name, with the pid as the process itself sees it.  A serial number
 * follows, which sorts endpoints by age, and then a random one, so that nobody can take the name
 * first. */
#define INQUIRY_PREFIX "anypsm/inquiry/%d/"

#define INQUIRY_END "end\n"
#define INQUIRY_REFUSED "refused\n"

enum { INQUIRY_REPORT_MAX = 64 * KIB }; /* fits a socket's buffer */
