/* The engine's end of the channel to the shims. */
#ifndef MODEL_SERVER_H
#define MODEL_SERVER_H

struct file;

void server_start(void);
/* Gives the calls that are waiting for something another try. */
void server_retry_calls(void);
void server_forget_calls(const struct file *file);

#endif
