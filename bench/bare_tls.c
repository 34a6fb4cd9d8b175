/* What a tunnel could reach between the hosts of two-hosts: TLS 1.3 over TCP, by OpenSSL, with the
 * cipher that seals our packets. Its key is a constant, since only the speed matters. */
#include "backend.h"
#include "bare.h"
#include "meeting.h"

#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { KEY_BYTES = 32, READ_AHEAD = 256 << 10 };

static int my_side;
static SSL *tls;

static unsigned listeners_key(SSL *session, const char *name, unsigned char *key, unsigned room)
{
    (void)session, (void)name, (void)room;
    memset(key, 1, KEY_BYTES);
    return KEY_BYTES;
}

static unsigned callers_key(SSL *session, const char *hint, char *name, unsigned name_room,
                            unsigned char *key, unsigned room)
{
    snprintf(name, name_room, "bench");
    return listeners_key(session, hint, key, room);
}

int backend_start(int side)
{
    SSL_CTX *context = SSL_CTX_new(TLS_method());

    if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) ||
        !SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256"))
        errx(1, "cannot set up TLS 1.3");
    SSL_CTX_set_psk_server_callback(context, listeners_key);
    SSL_CTX_set_psk_client_callback(context, callers_key);
    SSL_CTX_set_read_ahead(context, 1);
    SSL_CTX_set_default_read_buffer_len(context, READ_AHEAD);
    if (!(tls = SSL_new(context)))
        errx(1, "out of memory");
    SSL_CTX_free(context);
    return my_side = side;
}

/* Side 0 listens. */
static int connect_sides(void)
{
    struct sockaddr_in mine = { .sin_family = AF_INET }, theirs;
    socklen_t size = sizeof(mine);
    int fd = socket(AF_INET, SOCK_STREAM, 0);

    mine.sin_addr.s_addr = inet_addr("192.0.2.1");
    if (!my_side && (bind(fd, (struct sockaddr *)&mine, size) || listen(fd, 1) ||
                     getsockname(fd, (struct sockaddr *)&mine, &size)))
        err(1, "cannot listen");
    meeting_swap(&mine, size, &theirs, size);
    if (my_side)
        return connect(fd, (struct sockaddr *)&theirs, size) ? -1 : fd;
    int accepted = accept(fd, NULL, NULL);

    close(fd);
    return accepted;
}

void backend_connect(void)
{
    int fd = connect_sides();

    if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)))
        err(1, "cannot connect");
    if (!SSL_set_fd(tls, fd) || (my_side ? SSL_connect(tls) : SSL_accept(tls)) != 1)
        errx(1, "the TLS handshake has failed");
    if (fcntl(fd, F_SETFL, O_NONBLOCK)) /* so that it polls, as the libraries do */
        err(1, "fcntl");
}

const char *backend_identity(void)
{
    static char text[128];

    snprintf(text, sizeof(text), "%s over TCP, %s", SSL_get_cipher_name(tls),
             OpenSSL_version(OPENSSL_VERSION));
    return text;
}

static size_t bytes_moved(int result)
{
    int error = result > 0 ? SSL_ERROR_NONE : SSL_get_error(tls, result);

    if (error != SSL_ERROR_NONE && error != SSL_ERROR_WANT_READ && error != SSL_ERROR_WANT_WRITE)
        errx(1, "TLS fails with error %d", error);
    return result > 0 ? result : 0;
}

/* A stream has no empty message, so one byte stands for it. */
void backend_send(uint32_t tag, const void *data, size_t size)
{
    (void)tag;
    while (!bytes_moved(SSL_write(tls, size ? data : "", size ? (int)size : 1)))
        continue;
}

void bare_receive(void *data, size_t size)
{
    char nothing;

    if (!size) {
        data = &nothing;
        size = 1;
    }
    for (size_t done = 0; done < size;)
        done += bytes_moved(SSL_read(tls, (char *)data + done, (int)(size - done)));
}
