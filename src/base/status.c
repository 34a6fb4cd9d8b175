#include "base/status.h"

#include "base/compiler.h"

static const char *const texts[] = {
#define X(name, number, text) [number] = (text),
    STATUSES(X)
#undef X
};

static bool is_status(unsigned number)
{
    return number < ARRAY_SIZE(texts) && texts[number];
}

const char *status_text(enum status status)
{
    return is_status(status) ? texts[status] : "Unknown error";
}

enum status status_from_peer(unsigned number)
{
    return number != STATUS_OK && is_status(number) ? (enum status)number : STATUS_REFUSED;
}
