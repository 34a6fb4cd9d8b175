#ifndef MODEL_SHIM_KILL_POINT_H
#define MODEL_SHIM_KILL_POINT_H

/* Lets the engine, by sending SIGRTMAX, have this process killed at its next store to a PIO ring.
 */
void kill_point_install(void);

#endif
