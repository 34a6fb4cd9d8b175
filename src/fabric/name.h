/* An endpoint's name, as fi_getname() gives it and an address vector takes it. */
#pragma once

#include "fabric/fabric.h"
#include "ptl/epid.h"

enum { NAME_MAGIC = 0x7061, NAME_TEXT_MAX = 96 };

struct name {
    epid_t epid;
    uint16_t magic;
    struct contact contact;
};

static_assert(sizeof(struct name) <= FI_NAME_MAX, "MPIs have room for no more");

/* Copies a name from the user's memory, however that is aligned.  False if it is none of ours. */
bool name_read(const void *bytes, struct name *name);

/* The name of the endpoint that is, or will be, opened at a host and a UDP port.  Either may be
 * NULL: for a source the choice is then the library's, and a destination is on this host. */
bool name_resolve(const char *node, const char *service, uint64_t flags, struct name *name);

/* Returns @text. */
const char *name_describe(const struct name *name, char text[NAME_TEXT_MAX]);
