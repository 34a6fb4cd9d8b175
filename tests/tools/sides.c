#include "sides.h"

#include <err.h>
#include <stdlib.h>
#include <string.h>

struct side sides[2];

void check(psm2_error_t error)
{
    if (error)
        errx(1, "%s", psm2_error_get_string(error));
}

void open_sides(const char *const ranks[2])
{
    int major = PSM2_VERNO_MAJOR, minor = PSM2_VERNO_MINOR;
    psm2_error_t error;
    psm2_uuid_t key;

    memset(key, 'K', sizeof(key));
    check(psm2_init(&major, &minor));
    for (int i = 0; i < 2; i++) {
        if (ranks)
            setenv("PMIX_RANK", ranks[i], 1);
        check(psm2_ep_open(key, NULL, &sides[i].ep, &sides[i].epid));
        check(psm2_mq_init(sides[i].ep, 0, NULL, 0, &sides[i].mq));
    }
    for (int i = 0; i < 2; i++)
        check(psm2_ep_connect(sides[i].ep, 1, &sides[!i].epid, NULL, &error, &sides[i].other, 0));
}
