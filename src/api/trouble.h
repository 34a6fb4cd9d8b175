/* What people are told, unasked, about peers that do not answer or are lost.  It goes straight to
 * stderr, since clients discard error texts.  Callers hold the endpoint's lock. */
#pragma once

#include "api/endpoint.h"

enum { TROUBLE_TEXT_MAX = 320 };

/* Why a peer that is up or connecting may not be answering, with the cure.  Returns @text. */
const char *trouble_explain_silence(const struct psm2_epaddr *peer, char text[TROUBLE_TEXT_MAX]);

/* A connect has had no answer from @peer, nor from so many @others. */
void trouble_report_connect(const struct psm2_epaddr *peer, int others, unsigned seconds);

extern const struct mq_reports trouble_reports;
