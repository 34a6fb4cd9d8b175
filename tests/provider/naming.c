/* Whether the provider answers a program that does not name it.  libfabric reads FI_PROVIDER once,
 * so this runs in a process for each value. */
#include "rig.h"

static unsigned count_offers(const struct fi_info *hints)
{
    struct fi_info *list = NULL;
    unsigned count = 0;

    fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &list);
    for (const struct fi_info *info = list; info; info = info->next)
        count += strstr(info->fabric_attr->prov_name, "anypsm") != NULL;
    fi_freeinfo(list);
    return count;
}

TEST(getinfo__answers_only_when_the_provider_is_named)
{
    const char *chosen = getenv("FI_PROVIDER");
    bool is_chosen = chosen && strstr(chosen, "anypsm");
    struct fi_info *hints = hints_for(FI_TAGGED);

    EQUAL(count_offers(hints), 1);
    free(hints->fabric_attr->prov_name);
    hints->fabric_attr->prov_name = NULL;
    EQUAL(count_offers(hints), is_chosen);
    EQUAL(count_offers(NULL), is_chosen);
    fi_freeinfo(hints);
}

GROUP(naming, CASE(getinfo__answers_only_when_the_provider_is_named))
