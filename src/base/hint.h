/* Guesses at what was meant by a name that is no setting's. */
#pragma once

/* The name that @name most resembles; NULL if none is near. */
const char *hint_for(const char *name);

/* Warns of each variable that looks like a misspelt setting, once in a process. */
void hint_at_environment(void);
