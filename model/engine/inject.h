/* Faults and events on demand: psm2-model --inject, run inside a model. */
#ifndef MODEL_INJECT_H
#define MODEL_INJECT_H

#include <stdint.h>

/* Sends "EVENT" or "EVENT@LID" to the enclosing model; ends the program if that fails. */
void inject_request(const char *text);
/* The engine's side.  Returns 0 or a negative errno. */
int inject_serve(uint64_t event, uint64_t lid);

#endif
