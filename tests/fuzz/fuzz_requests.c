/* The server's own parsers: paths, queries, ranges, checksums, XML and forms. Each section of the
 * input is "METHOD TARGET\nname: value\n\nbody", which is signed and goes through the router to a
 * new store with one bucket. An "@" in a target is the last upload's id. The header "to" names a
 * service other than S3. The linker leaves fsync out. */
#include <sys/stat.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/path.h"
#include "base/tree.h"
#include "base/vec.h"
#include "formats/xml.h"
#include "fuzz.h"
#include "http/http.h"
#include "server/core/server_config.h"
#include "server/router.h"

int do_not_sync(void) __asm__("__wrap_fsync");

int do_not_sync(void)
{
    return 0;
}

static const char *service_of(const struct message *request)
{
    static const char *const others[] = {"sts", "iam", "monitoring"};
    for (size_t i = 0; i < ARRAY_LEN(others); i++) {
        if (str_eq(http_header(&request->headers, "to"), others[i])) {
            return others[i];
        }
    }
    return "s3";
}

static void sign(struct exchange *exchange, const struct message *request)
{
    struct strv *headers = &exchange->headers;
    strv_add(headers, "host: localhost");
    VEC_EACH(header, &request->headers) {
        if (!strchr(*header, '\r') && !str_starts(*header, "authorization:")) {
            strv_add(headers, *header);
        }
    }
    struct wire_text hash = digest_hex(digest_of(DIGEST_SHA256, request->body, request->body_len));
    if (!http_header(headers, "x-amz-content-sha256")) {
        strv_addf(headers, "x-amz-content-sha256: %s", hash.text);
    }
    sigv4_sign(&(struct sigv4_request){exchange->method, exchange->path, exchange->query, headers,
                                       http_header(headers, "x-amz-content-sha256"), SERVICE_REGION,
                                       service_of(request)},
               &exchange->config->key, clock_wall_ms());
}

static void check_reply(const struct reply *reply, char **upload_id)
{
    CHECK_SAME(reply->status >= 200 && reply->status != 500 ? NULL : buf_str(&reply->body), NULL);
    VEC_EACH(header, &reply->headers) {
        CHECK(!strpbrk(*header, "\r\n"));
    }
    struct stat st;
    CHECK(reply->fd < 0 || (fstat(reply->fd, &st) == 0 && reply->offset >= 0 && reply->len >= 0 &&
                            reply->offset + reply->len <= st.st_size));
    struct error err;
    SCOPED(xml_freep) struct xml *document = NULL;
    if (reply->body.len > 0 && reply->body.data[0] == '<') {
        CHECK_OK(xml_parse(reply->body.data, reply->body.len, &document, &err));
        str_assign(upload_id, xml_text(document, "UploadId") ?: *upload_id);
    }
}

static void serve(const struct server_config *config, char *data, size_t len, char **upload_id)
{
    SCOPED(fuzz_message_done) struct message request = fuzz_message(data, len);
    char *rest = request.first_line;
    const char *method = strsep(&rest, " ");
    const char *start = strsep(&rest, "@") ?: "/";
    SCOPED(freep) char *target = xasprintf("%s%s%s", start, rest ? *upload_id : "", rest ?: "");
    struct router *router = router_new(config, target);
    struct exchange *exchange = &router->exchange;
    exchange->method = method;
    sign(exchange, &request);
    router_begin(router);
    FUZZ_EACH_PIECE(piece, request.body, request.body_len, len) {
        router_receive(router, piece.data, piece.len);
    }
    router_answer(router);
    for (bool waiting = exchange->reply.await; waiting;) {
        waiting = !exchange->reply.await(exchange);
    }
    check_reply(&exchange->reply, upload_id);
    router_free(router);
}

static void check_nothing_is_outside(const char *scratch)
{
    struct error err;
    SCOPED(strv_done) struct strv names = {0};
    CHECK_OK(fs_list(scratch, &names, &err));
    VEC_EACH(name, &names) {
        CHECK(str_eq(*name, "store") || str_eq(*name, "home"));
    }
}

void fuzz_one(char *data, size_t len)
{
    struct error err;
    static char *scratch;
    if (!scratch) {
        scratch = path_join(getenv("TMPDIR") ?: "/tmp", "spotter-fuzz-XXXXXX");
        CHECK(mkdtemp(scratch));
    }
    SCOPED(freep) char *home = path_join(scratch, "home");
    SCOPED(freep) char *root = path_join(scratch, "store");
    SCOPED(freep) char *bucket = path_join(root, "bucket");
    CHECK_OK(fs_mkdirs(bucket, 0700, &err));
    setenv("SPOTTER_HOME", home, true);

    const struct server_config config = {{"key", .secret_key = "secret"}, .store_root = root};
    SCOPED(freep) char *upload_id = xstrdup("");
    while (len > 0) {
        size_t request_len;
        char *request = fuzz_take_section(&data, &len, &request_len);
        serve(&config, request, request_len, &upload_id);
    }
    check_nothing_is_outside(scratch);
    CHECK_OK(tree_remove(scratch, &err));
}
