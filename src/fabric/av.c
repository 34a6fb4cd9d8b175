/* Address vectors.  Inserting a name makes no connection: its first use does. */
#include "fabric/remote.h"
#include "fabric/unsupported.h"

#include <stdio.h>
#include <stdlib.h>

static struct av *av_of(struct fid_av *fid)
{
    return container_of(fid, struct av, fid);
}

/* The domain's lock keeps an address from being given out while av_remove() is still making the
 * endpoints forget it. */
static int av_insert(struct fid_av *fid, const void *names, size_t count, fi_addr_t *addresses,
                     uint64_t flags, void *context)
{
    int inserted = 0, *errors = flags & FI_SYNC_ERR ? context : NULL;

    if (flags & ~(FI_MORE | FI_SYNC_ERR))
        return -FI_EBADFLAGS;
    if ((count && !names) || count > INT32_MAX || (flags & FI_SYNC_ERR && !errors))
        return -FI_EINVAL;
    pthread_mutex_lock(&av_of(fid)->domain->lock);
    for (size_t i = 0; i < count; i++) {
        struct name name;
        bool is_valid = name_read((const uint8_t *)names + i * sizeof(name), &name);
        fi_addr_t address = is_valid ? address_insert(&av_of(fid)->table, &name) : FI_ADDR_NOTAVAIL;

        inserted += address != FI_ADDR_NOTAVAIL;
        if (addresses)
            addresses[i] = address;
        if (errors)
            errors[i] = !is_valid ? FI_EINVAL : address == FI_ADDR_NOTAVAIL ? FI_ENOMEM : 0;
    }
    pthread_mutex_unlock(&av_of(fid)->domain->lock);
    return inserted;
}

static int av_insert_service(struct fid_av *fid, const char *node, const char *service,
                             fi_addr_t *address, uint64_t flags, void *context)
{
    struct name name = { 0 };

    if (!node || !service)
        return -FI_EINVAL;
    name_resolve(node, service, 0, &name);
    return av_insert(fid, &name, 1, address, flags, context);
}

static void forget_everywhere(struct av *av, fi_addr_t address)
{
    list_for_each(at, &av->domain->endpoints) {
        struct fabric_ep *ep = container_of(at, struct fabric_ep, in_domain);

        lock_visit(&ep->core.lock);
        if (ep->av == av)
            remote_forget(ep, address);
        ep_unlock(&ep->core);
    }
}

static int av_remove(struct fid_av *fid, fi_addr_t *addresses, size_t count, uint64_t flags)
{
    struct av *av = av_of(fid);
    int result = 0;

    if (flags)
        return -FI_EBADFLAGS;
    if (count && !addresses)
        return -FI_EINVAL;
    pthread_mutex_lock(&av->domain->lock);
    for (size_t i = 0; i < count; i++) {
        long left = address_remove(&av->table, addresses[i]);

        if (!left)
            forget_everywhere(av, addresses[i]);
        result = left < 0 ? -FI_EINVAL : result;
    }
    pthread_mutex_unlock(&av->domain->lock);
    return result;
}

static int av_look_up(struct fid_av *fid, fi_addr_t address, void *bytes, size_t *size)
{
    struct name name;

    if (!size || (*size && !bytes) || !address_look_up(&av_of(fid)->table, address, &name))
        return -FI_EINVAL;
    copy_bytes(bytes, &name, MIN(*size, sizeof(name)));
    *size = sizeof(name);
    return 0;
}

static const char *av_describe(struct fid_av *fid, const void *bytes, char *text, size_t *size)
{
    char whole[NAME_TEXT_MAX];
    struct name name;

    (void)fid;
    if (!bytes || !size || !name_read(bytes, &name))
        return NULL;
    *size = snprintf(text, text ? *size : 0, "%s", name_describe(&name, whole)) + 1;
    return text;
}

static int av_close(struct fid *fid)
{
    struct av *av = container_of(fid, struct av, fid.fid);

    if (av->users)
        return -FI_EBUSY;
    address_table_fini(&av->table);
    av->domain->users--;
    free(av);
    return 0;
}

static struct fi_ops av_fid_ops = FID_OPS(av_close, fid_no_bind, fid_no_control);

static struct fi_ops_av av_ops = {
    .size = offsetof(struct fi_ops_av, av_set),
    .insert = av_insert,
    .insertsvc = av_insert_service,
    .insertsym = no_symmetric_insert,
    .remove = av_remove,
    .lookup = av_look_up,
    .straddr = av_describe,
};

int av_open(struct fid_domain *parent, struct fi_av_attr *attr, struct fid_av **out, void *context)
{
    if (!attr || !out || (unsigned)attr->type > FI_AV_TABLE)
        return -FI_EINVAL;
    if (attr->name || attr->flags & (FI_EVENT | FI_READ))
        return -FI_ENOSYS;
    if (attr->flags & ~FI_SYMMETRIC)
        return -FI_EBADFLAGS;
    struct av *av = calloc(1, sizeof(*av));

    if (!av)
        return -FI_ENOMEM;
    if (attr->type == FI_AV_UNSPEC)
        attr->type = FI_AV_TABLE;
    av->fid = (struct fid_av){ { FI_CLASS_AV, context, &av_fid_ops }, &av_ops };
    av->domain = domain_of(parent);
    address_table_init(&av->table);
    av->domain->users++;
    *out = &av->fid;
    return 0;
}
