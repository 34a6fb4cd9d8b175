/* The TID flow table.  Software and chip both write its words, which here are plain memory: the
 * engine notices a write by comparing with what it last saw. */
#ifndef MODEL_FLOW_H
#define MODEL_FLOW_H

#include "context.h"

enum flow_outcome { FLOW_UNCHECKED, FLOW_IN_ORDER, FLOW_WRONG_SEQUENCE, FLOW_WRONG_GENERATION };

struct flow_verdict {
    enum flow_outcome outcome;
    bool keep_payload, keep_header;
    unsigned flow;
    uint64_t before, after;
};

struct flow_verdict flow_judge(struct context *context, const struct packet *packet);
/* Updates the word, unless software has written it since the verdict. */
void flow_commit(struct context *context, const struct flow_verdict *verdict);
void flows_take_writes(struct context *context);

/* The table outlives a context.  Words that were never saved come back as live flows. */
void flows_save(struct context *context, uint64_t words[FLOWS]);
void flows_restore(struct context *context, const uint64_t words[FLOWS]);

#endif
