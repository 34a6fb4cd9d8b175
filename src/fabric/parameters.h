/* The library's settings as libfabric's parameters: FI_ANYPSM_X overrides PSM2_X. */
#pragma once

#include "base/config.h"
#include "fabric/fabric.h"

#include <rdma/providers/fi_prov.h>

void parameters_define(struct fi_provider *provider);

/* Warns of each variable that looks like a misspelt parameter, once in a process. */
void parameters_hint(void);

/* As config_read(). */
enum status parameters_read(struct config *config, struct failure *why);
