/* Our errors as libfabric's. */
#include "fabric/fabric.h"

#include <stdio.h>

static const struct {
    int error, number;
    const char *text; /* NULL for a status */
} errors[] = {
    { STATUS_OK, 0, NULL },
    { STATUS_INVALID, FI_EINVAL, NULL },
    { STATUS_NO_MEMORY, FI_ENOMEM, NULL },
    { STATUS_TIMED_OUT, FI_ETIMEDOUT, NULL },
    { STATUS_CLOSED, FI_ECANCELED, NULL },
    { STATUS_NO_DEVICE, FI_ENODEV, NULL },
    { STATUS_NO_SUCH_UNIT, FI_ENODEV, NULL },
    { STATUS_NO_FREE_PORT, FI_EADDRINUSE, NULL },
    { STATUS_NO_NETWORK, FI_ENETDOWN, NULL },
    { STATUS_NO_RESOURCES, FI_EMFILE, NULL },
    { STATUS_UNREACHABLE, FI_EHOSTUNREACH, NULL },
    { STATUS_TRUNCATED, FI_ETRUNC, NULL },
    { ERROR_CANCELLED, FI_ECANCELED, "The receive was cancelled" },
    { ERROR_NO_MESSAGE, FI_ENOMSG, "No such message is waiting" },
    { ERROR_BAD_KEY, FI_EKEYREJECTED, "The target has registered no memory with that key" },
    { ERROR_BAD_RANGE, FI_EACCES, "The range is not within the target's memory region" },
    { ERROR_BAD_ACCESS, FI_EACCES, "The target's memory region does not allow that access" },
    { ERROR_BAD_REQUEST, FI_EINVAL, "The target did not understand the request" },
};

int fabric_errno(int error)
{
    for (size_t i = 0; i < ARRAY_SIZE(errors); i++) {
        if (errors[i].error == error)
            return errors[i].number;
    }
    return FI_EIO;
}

const char *fabric_strerror(int error, char *text, size_t size)
{
    const char *words = status_text(error);

    for (size_t i = 0; i < ARRAY_SIZE(errors); i++) {
        if (errors[i].error == error && errors[i].text)
            words = errors[i].text;
    }
    if (!text || !size)
        return words;
    snprintf(text, size, "%s", words);
    return text;
}
