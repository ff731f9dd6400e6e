/* The S3 store, against a server that says anything. The input's first section names an operation
 * by its first byte, and each further one is a reply: "STATUS\nname: value\n\nbody". A status of 0
 * is no reply, and " cut" after the status breaks the connection at the end of the body.
 * The linker puts two functions here in place of the real ones, so nothing is sent. */
#include "base/clock.h"
#include "fuzz.h"
#include "http/http.h"
#include "store/store.h"

#define CONTENT "hello world"

enum { CONTENT_BYTES = sizeof(CONTENT) - 1 };

__typeof__(http_send) reply_from_input __asm__("__wrap_http_send");
__typeof__(progress_sleep) do_not_sleep __asm__("__wrap_progress_sleep");

static char *replies;
static size_t replies_len;

bool do_not_sleep(struct progress *progress, int64_t duration_ms, struct error *err)
{
    CHECK(duration_ms >= 0 && duration_ms <= MINUTE_MS);
    return progress_check(progress, err);
}

static bool take_body(const struct http_request *request, struct error *err)
{
    SCOPED(freep) char *body = xmalloc((size_t)request->body_len + 1);
    return !request->read || request->body_len == 0 ||
           request->read(request->arg, body, (size_t)request->body_len, 0, err);
}

static bool give_body(const struct http_request *request, struct http_response *response,
                      const struct message *reply, struct error *err)
{
    size_t len = str_eq(request->method, "HEAD") ? 0 : reply->body_len;
    if (response->status / 100 != 2 || !request->write) {
        buf_add(&response->body, reply->body, len);
        return true;
    }
    bool ok = request->accept(request->arg, response, err);
    FUZZ_EACH_PIECE(piece, reply->body, len, len) {
        ok = ok && request->write(request->arg, piece.data, piece.len, err);
    }
    return ok;
}

bool reply_from_input(struct http_client *client, const struct http_request *request,
                      struct http_response *response, struct error *err)
{
    (void)client;
    CHECK(str_starts(request->url, "http://127.0.0.1:1/") && !strpbrk(request->url, " \r\n#"));
    if (replies_len == 0) {
        return error_set(err, ERROR_CANCELLED, "the input has ended");
    }
    size_t len;
    char *section = fuzz_take_section(&replies, &replies_len, &len);
    SCOPED(fuzz_message_done) struct message reply = fuzz_message(section, len);
    response->status = (int)(strtoul(reply.first_line, NULL, 10) % 1000);
    strv_extend(&response->headers, reply.headers.items);
    response->interrupted = !take_body(request, err) || !give_body(request, response, &reply, err);
    return !response->interrupted && ((response->status && !str_ends(reply.first_line, " cut")) ||
                                      error_set(err, ERROR_TRANSIENT, "the connection broke"));
}

static bool read_content(void *arg, void *data, size_t len, int64_t offset, struct error *err)
{
    (void)arg, (void)err;
    CHECK(offset >= 0 && (size_t)offset + len <= CONTENT_BYTES);
    memcpy(data, &CONTENT[offset], len);
    return true;
}

static const struct store_source source = {.read = read_content};
static const struct store_object known = {.size = CONTENT_BYTES, .etag = "e"};

struct received {
    int64_t start;
    struct buf bytes;
};

static bool receive(void *arg, const void *data, size_t len, int64_t offset, struct error *err)
{
    (void)err;
    struct received *received = arg;
    CHECK(offset == received->start + (int64_t)received->bytes.len);
    buf_add(&received->bytes, data, len);
    return true;
}

static bool get(struct store *store, const struct store_range *range, struct progress *progress,
                struct error *err)
{
    struct received got = {.start = range ? range->offset : 0};
    struct store_object object;
    bool ok =
        store_get(store, "k", range, &(struct store_sink){receive, &got}, progress, &object, err);
    int64_t len = (int64_t)got.bytes.len;
    if (ok && range) {
        CHECK(len == MIN(range->len, object.size - range->offset) && str_eq(object.etag, "e"));
    } else if (ok) {
        CHECK(len == object.size);
        CHECK(crc_add(object.crc_kind, 0, buf_str(&got.bytes), got.bytes.len) == object.crc);
    }
    buf_done(&got.bytes);
    return ok;
}

static bool check_listed(const char *key, const struct store_object *object, void *arg,
                         struct error *err)
{
    (void)arg, (void)err;
    CHECK(str_starts(key, "k") && object->size >= 0 && (object->etag[0] || object->size == 0));
    return true;
}

static bool upload(struct store *store, struct progress *progress, struct error *err)
{
    SCOPED(store_upload_freep) struct store_upload *upload = NULL;
    struct store_receipt receipt;
    if (!store_upload_begin(store, "k", progress, &upload, err) ||
        !store_upload_part(upload, 1, &source, 0, CONTENT_BYTES, progress, err) ||
        !store_upload_complete(upload, progress, &receipt, err)) {
        return false;
    }
    CHECK(receipt.object.size == CONTENT_BYTES && receipt.object.etag[0]);
    CHECK(receipt.crc32c == crc32c_add(0, CONTENT, CONTENT_BYTES));
    return true;
}

static bool operate(struct store *store, char operation, struct progress *progress,
                    struct error *err)
{
    struct strv keys = {(char *[]){"k", "l", NULL}, .len = 2};
    struct store_object object;
    switch (operation) {
    case 'a':
        return store_abort_uploads(store, &keys, progress, err);
    case 'c':
        return store_copy(store, "k", &known, "l", progress, &object, err);
    case 'd':
        return store_delete(store, &keys, progress, err);
    case 'h':
        return store_head(store, "k", progress, &object, err);
    case 'l':
        return store_list(store, "k", check_listed, NULL, progress, err);
    case 'p':
        return store_write(store, "k", CONTENT, CONTENT_BYTES,
                           &(struct store_condition){.etag = "e"}, progress, &object, err);
    case 'r':
        return get(store, &(struct store_range){6, 5, "e"}, progress, err);
    case 'u':
        return upload(store, progress, err);
    case 'v':
        return store_verify(store, "k", &known, &source, progress, err);
    default:
        return get(store, NULL, progress, err);
    }
}

static void set_up(void)
{
    static bool done;
    if (!TAKE_AND_SET(done, true)) {
        clearenv();
        setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1", true);
        setenv("AWS_ACCESS_KEY_ID", "key", true);
        setenv("AWS_SECRET_ACCESS_KEY", "secret", true);
        setenv("AWS_CONFIG_FILE", "/dev/null", true);
        setenv("AWS_SHARED_CREDENTIALS_FILE", "/dev/null", true);
        setenv("AWS_EC2_METADATA_DISABLED", "true", true);
    }
}

void fuzz_one(char *data, size_t len)
{
    set_up();
    replies = data;
    replies_len = len;
    char operation = *fuzz_take_section(&replies, &replies_len, &len);
    struct error err = {0};
    struct progress progress;
    progress_init(&progress, NEVER_MS);
    SCOPED(store_freep) struct store *store = NULL;
    CHECK_OK(store_open("s3://bucket/p", &store, &err));
    if (!operate(store, operation, &progress, &err)) {
        CHECK(strstr(err.text, "s3://bucket/p"));
    }
}
