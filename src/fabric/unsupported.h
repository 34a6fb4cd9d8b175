/* The parts of libfabric that this provider does not offer.  Its inline functions call through the
 * tables without looking, so each has an entry that returns -FI_ENOSYS. */
#pragma once

#include "fabric/fabric.h"

#define UNSUPPORTED_CALLS(X)                                                                       \
    X(int, fid_no_bind, (struct fid * fid, struct fid * other, uint64_t flags))                    \
    X(int, fid_no_control, (struct fid * fid, int command, void *argument))                        \
    X(int, fid_no_ops_open,                                                                        \
      (struct fid * fid, const char *name, uint64_t flags, void **ops, void *context))             \
    X(int, no_passive_ep,                                                                          \
      (struct fid_fabric * fabric, struct fi_info * info, struct fid_pep * *pep, void *context))   \
    X(int, no_wait_set,                                                                            \
      (struct fid_fabric * fabric, struct fi_wait_attr * attr, struct fid_wait * *set))            \
    X(int, no_scalable_ep,                                                                         \
      (struct fid_domain * domain, struct fi_info * info, struct fid_ep * *sep, void *context))    \
    X(int, no_poll_set,                                                                            \
      (struct fid_domain * domain, struct fi_poll_attr * attr, struct fid_poll * *set))            \
    X(int, no_shared_transmit,                                                                     \
      (struct fid_domain * domain, struct fi_tx_attr * attr, struct fid_stx * *stx,                \
       void *context))                                                                             \
    X(int, no_shared_receive,                                                                      \
      (struct fid_domain * domain, struct fi_rx_attr * attr, struct fid_ep * *srx, void *context)) \
    X(int, no_collective,                                                                          \
      (struct fid_domain * domain, enum fi_collective_op operation,                                \
       struct fi_collective_attr * attr, uint64_t flags))                                          \
    X(int, no_symmetric_insert,                                                                    \
      (struct fid_av * av, const char *node, size_t nodes, const char *service, size_t services,   \
       fi_addr_t *addresses, uint64_t flags, void *context))                                       \
    X(int, no_transmit_context,                                                                    \
      (struct fid_ep * sep, int index, struct fi_tx_attr *attr, struct fid_ep **tx,                \
       void *context))                                                                             \
    X(int, no_receive_context,                                                                     \
      (struct fid_ep * sep, int index, struct fi_rx_attr *attr, struct fid_ep **rx,                \
       void *context))                                                                             \
    X(ssize_t, no_size_left, (struct fid_ep * ep))                                                 \
    X(int, no_set_name, (fid_t fid, void *name, size_t size))                                      \
    X(int, no_get_peer, (struct fid_ep * ep, void *name, size_t *size))                            \
    X(int, no_connect, (struct fid_ep * ep, const void *name, const void *data, size_t size))      \
    X(int, no_listen, (struct fid_pep * pep))                                                      \
    X(int, no_accept, (struct fid_ep * ep, const void *data, size_t size))                         \
    X(int, no_reject, (struct fid_pep * pep, fid_t handle, const void *data, size_t size))         \
    X(int, no_shutdown, (struct fid_ep * ep, uint64_t flags))                                      \
    X(int, no_join,                                                                                \
      (struct fid_ep * ep, const void *name, uint64_t flags, struct fid_mc **group,                \
       void *context))

#define X(type, name, parameters) type name parameters;
UNSUPPORTED_CALLS(X)
#undef X

#define FID_OPS(close_it, bind_it, control_it)                                 \
    {                                                                          \
        .size = sizeof(struct fi_ops), .close = (close_it), .bind = (bind_it), \
        .control = (control_it), .ops_open = fid_no_ops_open                   \
    }
