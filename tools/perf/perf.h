/* The benchmark's meeting place (bench/meeting.h), over a stream socket. */
#pragma once

#include "meeting.h"

/* From now until meeting_leave(), the process ends with an error if the other side goes. */
void meeting_use_socket(int socket);
void meeting_leave(void);
