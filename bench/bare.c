#include "bare.h"

#include "backend.h"

#include <sys/uio.h>

static struct iovec pending[MAX_PENDING];
static int pending_count;

void backend_post_send(uint32_t tag, const void *data, size_t size)
{
    backend_send(tag, data, size);
}

void backend_post_receive(uint32_t tag, void *data, size_t size)
{
    (void)tag;
    pending[pending_count++] = (struct iovec){ data, size };
}

void backend_wait(void)
{
    for (int i = 0; i < pending_count; i++)
        bare_receive(pending[i].iov_base, pending[i].iov_len);
    pending_count = 0;
}

void backend_progress(void)
{
}

void backend_close(void)
{
}
