/* Two endpoints of one process, which the subjects of the tools' tests play against each other. */
#ifndef TOOLS_SIDES_H
#define TOOLS_SIDES_H

#include <psm2.h>
#include <psm2_mq.h>

struct side {
    psm2_ep_t ep;
    psm2_mq_t mq;
    psm2_epid_t epid;
    psm2_epaddr_t other;
};
extern struct side sides[2];

/* Ends the process on an error. */
void check(psm2_error_t error);

/* Starts the library, and opens and connects both sides. Every byte of the job key is 'K'.
 * @ranks are what each side is told by PMIX_RANK; NULL leaves the environment alone.
 */
void open_sides(const char *const ranks[2]);

#endif
