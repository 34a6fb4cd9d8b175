/* What to tell someone whose adapter is there, but cannot be used. */
#pragma once

#include "base/log.h"
#include "hal_gen1/sysfs.h"

/* Adds to @why how to run on UDP over the adapter's IP interface. */
void gen1_advise_udp(const struct gen1_unit *unit, struct failure *why);

enum status gen1_refuse_chip(const struct gen1_unit *unit, unsigned revision, struct failure *why);

/* For a unit that was asked for, and is not in /dev. */
enum status gen1_refuse_number(unsigned number, struct failure *why);
