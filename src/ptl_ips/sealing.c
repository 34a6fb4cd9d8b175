/* What a key changes in a connection's life: its nonces and keys, its resets, and how little is
 * believed of a refusal or a bounce.  path/seal_filter.c seals the packets. */
#include "ptl_ips/path/seal.h"
#include "ptl_ips/paths.h"

#include <stdlib.h>

#define REFUSAL_DELAY (2 * SECOND)

/* It ends the memory of a connection, if the engine has a key. */
struct sealed_conn {
    struct seal seal; /* once it is up */
    uint64_t nonces[ROLES][2];
    union {
        uint8_t reset_token[RESET_TOKEN_BYTES]; /* that its peer would send */
        struct {                                /* while it is connecting: */
            uint64_t refused_at;                /* first, since the last valid answer */
            enum status refusal;
        };
    };
};

static const struct keyring *keyring_of(const struct ips *ips)
{
    return ips->xfer.host->keyring;
}

static struct sealed_conn *sealed_of(const struct conn *conn)
{
    return (void *)((const char *)conn + ips_of(conn)->conn_bytes - sizeof(struct sealed_conn));
}

struct engine_sealer {
    struct sealer sealer;
    const struct ips *ips;
};

static struct seal *find_seal(struct sealer *sealer, uint32_t id)
{
    struct conn *conn = conn_find(container_of(sealer, struct engine_sealer, sealer)->ips, id);

    return conn && conn->state != CONN_CONNECTING ? &sealed_of(conn)->seal : NULL;
}

bool sealing_init(struct ips *ips)
{
    struct engine_sealer *own = malloc(sizeof(*own));

    if (!own)
        return false;
    sealer_init(&own->sealer, find_seal);
    own->ips = ips;
    ips->sealer = &own->sealer;
    ips->conn_bytes = sizeof(struct sealed_conn);
    return true;
}

void sealing_fini(struct ips *ips)
{
    if (ips->sealer)
        sealer_fini(ips->sealer);
    free(ips->sealer);
}

void sealing_conn_init(struct conn *conn)
{
    struct sealed_conn *sealed = sealed_of(conn);

    *sealed = (struct sealed_conn){ 0 };
    sealed->nonces[CALLER][0] = conn->xfer.flow.cookie;
    sealed->nonces[CALLER][1] = ips_draw_random(ips_of(conn));
}

void sealing_conn_fini(struct conn *conn)
{
    seal_fini(&sealed_of(conn)->seal);
}

void sealing_put_nonces(const struct conn *conn, struct wire_hello *hello)
{
    const struct sealed_conn *sealed = sealed_of(conn);

    hello->caller_nonce_high = sealed->nonces[CALLER][1];
    hello->listener_nonce = sealed->nonces[LISTENER][0];
    hello->listener_nonce_high = sealed->nonces[LISTENER][1];
}

bool sealing_is_call_of(const struct conn *conn, const struct wire_hello *hello)
{
    const struct sealed_conn *sealed = sealed_of(conn);

    return (conn->state == CONN_CONNECTING || sealed->seal.role == LISTENER) &&
           hello->caller_nonce == sealed->nonces[CALLER][0] &&
           hello->caller_nonce_high == sealed->nonces[CALLER][1];
}

bool sealing_start(struct conn *conn, const struct wire_hello *theirs, uint64_t *cookie)
{
    struct ips *ips = ips_of(conn);
    struct sealed_conn *sealed = sealed_of(conn);
    enum role we = theirs->step == OP_CONNECT ? LISTENER : CALLER;
    enum role they = we == CALLER ? LISTENER : CALLER;
    struct transcript transcript = {
        .nonces = { { theirs->caller_nonce, theirs->caller_nonce_high },
                    { theirs->listener_nonce, theirs->listener_nonce_high } },
    };
    uint8_t token[RESET_TOKEN_BYTES];
    struct conn_secret secret;

    /* Never derived: if a call were ever accepted twice, its keys must still differ. */
    for (unsigned half = 0; we == LISTENER && half < 2; half++)
        transcript.nonces[LISTENER][half] = ips_draw_random(ips);
    transcript.epids[we] = ips->xfer.host->epid;
    transcript.epids[they] = theirs->from;
    transcript.ids[we] = conn->xfer.flow.id;
    transcript.ids[they] = theirs->id;
    if (!keyring_derive(keyring_of(ips), &transcript, &secret) ||
        !keyring_reset_token(keyring_of(ips), epid_locator(theirs->from), theirs->id, secret.cookie,
                             token))
        return false;
    seal_init(&sealed->seal, &secret, we);
    memcpy(sealed->nonces, transcript.nonces, sizeof(sealed->nonces));
    memcpy(sealed->reset_token, token, sizeof(token));
    *cookie = secret.cookie;
    return true;
}

void sealing_note_refusal(struct conn *conn, enum status refusal)
{
    struct sealed_conn *sealed = sealed_of(conn);

    if (!sealed->refusal)
        sealed->refused_at = ips_now(ips_of(conn));
    sealed->refusal = refusal;
    if (refusal == STATUS_OTHER_KEY)
        conn->net_error = NET_ERROR_OTHER_KEY;
}

enum status sealing_standing_refusal(const struct conn *conn)
{
    const struct sealed_conn *sealed = sealed_of(conn);

    return ips_now(ips_of(conn)) - sealed->refused_at >= REFUSAL_DELAY ? sealed->refusal
                                                                       : STATUS_OK;
}

/* We cannot tell a keepalive's bounce from another's, and so take each as no sign of activity. */
void sealing_take_bounce(struct ips *ips, const struct hal_packet *packet)
{
    const struct hal_header *ours = packet->header;
    struct conn *conn = conn_find(ips, ours->sender);
    bool is_call = conn && conn->state == CONN_CONNECTING;

    ips->keepalives_in_pass += !is_call;
    if (!conn ||
        (is_call ? header_cookie(ours) : wire_get64(ours, WORD_COOKIE)) != conn->xfer.flow.cookie)
        return;
    conn->net_error = packet->net_error;
    if (!is_call)
        return;
    paths_note_bounce(conn, ours);
    if (packet->net_error == NET_ERROR_CLOSED_PORT && paths_have_all_bounced(conn))
        sealing_note_refusal(conn, STATUS_UNREACHABLE);
}

bool sealing_make_token(const struct ips *ips, const struct hal_header *asked,
                        uint8_t token[RESET_TOKEN_BYTES])
{
    return keyring_reset_token(keyring_of(ips), epid_locator(ips->xfer.host->epid),
                               asked->word[WORD_CONN], header_cookie(asked), token);
}

bool sealing_is_reset_of(const struct conn *conn, const struct hal_packet *reset)
{
    return conn->state != CONN_CONNECTING && reset->length == RESET_TOKEN_BYTES &&
           crypto_equal(reset->payload, sealed_of(conn)->reset_token, RESET_TOKEN_BYTES);
}
