/* Warnings about peers that do not answer or are lost.  They go straight to stderr, since clients
 * discard error texts.  Callers hold the endpoint's lock. */
#pragma once

#include "core/endpoint.h"

enum silence trouble_classify_silence(const struct peer *peer);

/* Why a peer that is up or connecting may not be answering, with the cure.  May use @text. */
const char *trouble_explain_silence(const struct peer *peer, char text[SILENCE_TEXT_MAX]);

/* A connect has had no answer from @peer, nor from @others more peers. */
void trouble_report_connect(const struct peer *peer, int others, unsigned seconds);

extern const struct mq_reports trouble_reports;
