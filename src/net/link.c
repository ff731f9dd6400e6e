/* Each side begins with MAGIC and a nonce. Then come frames: a length, that many bytes of JSON, and
 * an HMAC over the sender's role, the frame's number and the JSON, under a key made of the secret,
 * the purpose and both nonces. The first frame is empty, and is the proof. The listener gives its
 * own only after the caller's, so that a stranger gets nothing to try guesses on. */
#include "net/link.h"

#include <endian.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/mem.h"
#include "base/random.h"
#include "base/vec.h"
#include "net/address.h"

#define MAGIC "spotter-link 01\n"
#define QUEUE_MAX_BYTES (4 * LINK_MESSAGE_MAX_BYTES)

enum {
    MAGIC_BYTES = sizeof(MAGIC) - 1,
    NONCE_BYTES = 16,
    LENGTH_BYTES = 4,
    MAC_BYTES = 32,
    READ_BYTES = 16 * 1024,
    MAX_UNPROVED = 128, /* more wait in the kernel's queue */
    ACCEPT_PAUSE_MS = 100,
};

enum phase { PHASE_GREETING, PHASE_PROVING, PHASE_OPEN, PHASE_CLOSING };

struct link {
    struct loop *loop;
    struct link_handlers handlers;
    void *arg;
    char *secret;
    char *purpose;
    bool dialled;
    struct link_listener *listener; /* its owner, until it is open */
    LIST_ENTRY(link) unproved;

    int fd;
    enum phase phase;
    struct error why; /* it is closing */
    struct loop_source *on_readable;
    struct loop_source *on_writable; /* while the kernel takes no more */
    struct loop_source *timer;
    bool *freed; /* set by link_free during a handler */

    unsigned char nonce[NONCE_BYTES];
    unsigned char key[MAC_BYTES];
    uint64_t sent;
    uint64_t received;
    struct buf in;
    struct buf out;
    struct strv early; /* messages from before the key was known */
};

struct link_listener {
    struct loop *loop;
    struct link_options options; /* owns its texts */
    int fd;
    struct loop_source *source; /* NULL during a pause */
    struct loop_source *timer;
    LIST_HEAD(, link) unproved;
    size_t unproved_count;
};

static void leave_listener(struct link *link)
{
    if (link->listener) {
        LIST_REMOVE(link, unproved);
        TAKE(link->listener)->unproved_count--;
    }
}

void link_free(struct link *link)
{
    if (!link) {
        return;
    }
    if (link->freed) {
        *link->freed = true;
    }
    leave_listener(link);
    loop_source_free(link->on_readable);
    loop_source_free(link->on_writable);
    loop_source_free(link->timer);
    fd_close(&link->fd);
    buf_done(&link->in);
    buf_done(&link->out);
    strv_done(&link->early);
    free(link->secret);
    free(link->purpose);
    free(link);
}

/* For the reason in `link->why`. The owner is told from the loop. */
static void begin_close(struct link *link)
{
    link->phase = PHASE_CLOSING;
    loop_source_free(TAKE(link->on_readable));
    loop_source_free(TAKE(link->on_writable));
    loop_timer_set(link->timer, 0);
}

static void close_for(struct link *link, enum error_kind kind, const char *text)
{
    error_set(&link->why, kind, "%s", text);
    begin_close(link);
}

static void on_timer(void *arg)
{
    struct link *link = arg;
    if (link->phase != PHASE_CLOSING) {
        close_for(link, ERROR_TRANSIENT, "no answer");
    } else if (link->listener) {
        link_free(link);
    } else {
        struct error why = link->why;
        link->handlers.on_close(link, &why, link->arg);
    }
}

/* A broken connection is left for the reading side to find, after what has arrived. */
static void flush(void *arg)
{
    struct link *link = arg;
    ssize_t n = send(link->fd, link->out.data, link->out.len, MSG_NOSIGNAL);
    if (n >= 0 || errno != EAGAIN) {
        if (n < 0 && link->phase == PHASE_GREETING) {
            close_for(link, ERROR_TRANSIENT, strerror(errno));
        }
        buf_consume(&link->out, n < 0 ? link->out.len : (size_t)n);
    }
    if (link->out.len == 0) {
        loop_source_free(TAKE(link->on_writable));
    } else if (!link->on_writable) {
        link->on_writable = loop_on_writable(link->loop, link->fd, flush, link);
    }
}

static void hmac(const void *key, size_t key_len, const struct buf *text,
                 unsigned char mac[MAC_BYTES])
{
    if (!HMAC(EVP_sha256(), key, (int)key_len, (const void *)text->data, text->len, mac, NULL)) {
        abort(); /* for lack of memory */
    }
}

static void sign(const struct link *link, bool by_dialler, uint64_t number, const char *data,
                 size_t len, unsigned char mac[MAC_BYTES])
{
    SCOPED(buf_done) struct buf text = {0};
    buf_add_char(&text, by_dialler ? 'd' : 'l');
    buf_add(&text, &(uint64_t){htobe64(number)}, sizeof(number));
    buf_add(&text, data, len);
    hmac(link->key, sizeof(link->key), &text, mac);
}

static void send_frame(struct link *link, const char *text)
{
    size_t len = strlen(text);
    unsigned char mac[MAC_BYTES];
    sign(link, link->dialled, link->sent++, text, len, mac);
    buf_add(&link->out, &(uint32_t){htobe32((uint32_t)len)}, LENGTH_BYTES);
    buf_add(&link->out, text, len);
    buf_add(&link->out, mac, sizeof(mac));
    flush(link);
}

void link_send(struct link *link, const json_t *message)
{
    SCOPED(freep) char *text = json_compact(message);
    if (link->phase == PHASE_CLOSING) {
        return;
    }
    if (strlen(text) > LINK_MESSAGE_MAX_BYTES) {
        close_for(link, ERROR_INVALID, "a message is too large to send");
    } else if (link->out.len > QUEUE_MAX_BYTES) {
        close_for(link, ERROR_TRANSIENT, "the other side takes no messages");
    } else if (link->phase == PHASE_OPEN) {
        send_frame(link, text);
    } else {
        strv_add_owned(&link->early, TAKE(text));
    }
}

void link_set_arg(struct link *link, void *arg)
{
    link->arg = arg;
}

static bool take_greeting(struct link *link)
{
    if (link->in.len < MAGIC_BYTES + NONCE_BYTES) {
        return false;
    }
    if (memcmp(link->in.data, MAGIC, MAGIC_BYTES) != 0) {
        close_for(link, ERROR_INVALID, "another program, or another version of Spotter, answers");
        return false;
    }
    const void *theirs = link->in.data + MAGIC_BYTES;
    SCOPED(buf_done) struct buf text = {0};
    buf_add(&text, link->dialled ? link->nonce : theirs, NONCE_BYTES);
    buf_add(&text, link->dialled ? theirs : link->nonce, NONCE_BYTES);
    buf_add_str(&text, link->purpose);
    hmac(link->secret, strlen(link->secret), &text, link->key);
    buf_consume(&link->in, MAGIC_BYTES + NONCE_BYTES);
    link->phase = PHASE_PROVING;
    if (link->dialled) {
        send_frame(link, "");
    }
    return true;
}

static void become_open(struct link *link)
{
    link->phase = PHASE_OPEN;
    loop_timer_set(link->timer, NEVER_MS);
    leave_listener(link);
    if (!link->dialled) {
        send_frame(link, "");
    }
    VEC_EACH(text, &link->early) {
        send_frame(link, *text);
    }
    strv_done(&link->early);
    if (link->handlers.on_open) {
        link->handlers.on_open(link, link->arg);
    }
}

static void refuse_signature(struct link *link)
{
    if (link->listener) {
        /* A proof that cannot be right tells the caller what is wrong. */
        buf_add(&link->out, (char[LENGTH_BYTES + MAC_BYTES]){0}, LENGTH_BYTES + MAC_BYTES);
        flush(link);
    }
    close_for(link, ERROR_DENIED,
              link->phase == PHASE_OPEN ? "a message was changed on its way"
                                        : "the other side has another secret");
}

/* May call a handler, as its last step. */
static bool take_frame(struct link *link)
{
    uint32_t len;
    if (link->in.len < LENGTH_BYTES) {
        return false;
    }
    memcpy(&len, link->in.data, LENGTH_BYTES);
    len = be32toh(len);
    if (len > (link->phase == PHASE_OPEN ? LINK_MESSAGE_MAX_BYTES : 0)) {
        close_for(link, ERROR_INVALID, "a message is too large");
        return false;
    }
    if (link->in.len < LENGTH_BYTES + len + MAC_BYTES) {
        return false;
    }
    const char *text = link->in.data + LENGTH_BYTES;
    unsigned char mac[MAC_BYTES];
    sign(link, !link->dialled, link->received++, text, len, mac);
    if (CRYPTO_memcmp(mac, text + len, MAC_BYTES) != 0) {
        refuse_signature(link);
        return false;
    }
    SCOPED_JSON json_t *message = NULL;
    if (link->phase == PHASE_OPEN && !json_parse(text, len, &message, &link->why)) {
        begin_close(link);
        return false;
    }
    buf_consume(&link->in, LENGTH_BYTES + len + MAC_BYTES);
    if (message) {
        link->handlers.on_message(link, message, link->arg);
    } else {
        become_open(link);
    }
    return true;
}

static void on_readable(void *arg)
{
    struct link *link = arg;
    ssize_t n = recv(link->fd, buf_reserve(&link->in, READ_BYTES), READ_BYTES, 0);
    if (n <= 0) {
        if (n == 0 || errno != EAGAIN) {
            close_for(link, ERROR_TRANSIENT, n ? strerror(errno) : "the connection was closed");
        }
        return;
    }
    buf_set_len(&link->in, link->in.len + (size_t)n);
    bool freed = false;
    link->freed = &freed;
    for (bool more = true; more && link->phase != PHASE_CLOSING;) {
        more = link->phase == PHASE_GREETING ? take_greeting(link) : take_frame(link);
        if (freed) {
            return;
        }
    }
    link->freed = NULL;
}

static struct link *link_new(struct loop *loop, const struct link_options *options)
{
    struct link *link = xmalloc(sizeof(*link));
    *link = (struct link){
        .loop = loop,
        .handlers = *options->handlers,
        .arg = options->arg,
        .secret = xstrdup(options->secret),
        .purpose = xstrdup(options->purpose),
        .fd = -1,
        .timer = loop_timer(loop, on_timer, link),
    };
    return link;
}

static void greet(struct link *link)
{
    setsockopt(link->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    random_fill(link->nonce, sizeof(link->nonce));
    buf_add(&link->out, MAGIC, MAGIC_BYTES);
    buf_add(&link->out, link->nonce, sizeof(link->nonce));
    link->on_readable = loop_on_readable(link->loop, link->fd, on_readable, link);
    loop_timer_set(link->timer, LINK_GREETING_MS);
    flush(link);
}

static int new_socket(void)
{
    return socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

struct link *link_dial(struct loop *loop, const char *host, int port,
                       const struct link_options *options)
{
    struct link *link = link_new(loop, options);
    link->dialled = true;
    struct sockaddr_in address;
    if (!address_find(host, port, &address, &link->why)) {
        begin_close(link);
        return link;
    }
    link->fd = new_socket();
    if (link->fd < 0 || (connect(link->fd, (struct sockaddr *)&address, sizeof(address)) < 0 &&
                         errno != EINPROGRESS)) {
        close_for(link, ERROR_TRANSIENT, strerror(errno));
    } else {
        greet(link);
    }
    return link;
}

static void on_caller(void *arg)
{
    struct link_listener *listener = arg;
    bool full = listener->unproved_count == MAX_UNPROVED;
    int fd = full ? -1 : accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0) {
        loop_source_free(TAKE(listener->source));
        loop_timer_set(listener->timer, ACCEPT_PAUSE_MS);
        return;
    }
    struct link *link = link_new(listener->loop, &listener->options);
    link->fd = fd;
    link->listener = listener;
    LIST_INSERT_HEAD(&listener->unproved, link, unproved);
    listener->unproved_count++;
    greet(link);
}

static void take_callers(void *arg)
{
    struct link_listener *listener = arg;
    listener->source = loop_on_readable(listener->loop, listener->fd, on_caller, listener);
}

bool link_listen(struct loop *loop, const char *address, int port,
                 const struct link_options *options, struct link_listener **ret_listener,
                 struct error *err)
{
    struct sockaddr_in place;
    if (!address_find(address, port, &place, err)) {
        return error_wrap(err, "listen on %s", address);
    }
    SCOPED(fd_close) int fd = new_socket();
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, (struct sockaddr *)&place, sizeof(place)) < 0 || listen(fd, SOMAXCONN) < 0) {
        return error_errno(err, errno, "listen on port %d", port);
    }
    struct link_listener *listener = xmalloc(sizeof(*listener));
    *listener = (struct link_listener){
        .loop = loop,
        .options = {xstrdup(options->secret), xstrdup(options->purpose), options->handlers,
                    options->arg},
        .fd = TAKE_FD(fd),
        .timer = loop_timer(loop, take_callers, listener),
    };
    take_callers(listener);
    *ret_listener = listener;
    return true;
}

void link_listener_free(struct link_listener *listener)
{
    if (!listener) {
        return;
    }
    for (struct link *link = LIST_FIRST(&listener->unproved), *next; link; link = next) {
        next = LIST_NEXT(link, unproved);
        link_free(link);
    }
    loop_source_free(listener->source);
    loop_source_free(listener->timer);
    fd_close(&listener->fd);
    free((char *)listener->options.secret);
    free((char *)listener->options.purpose);
    free(listener);
}
