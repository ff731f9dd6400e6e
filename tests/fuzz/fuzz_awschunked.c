/* aws-chunked: the input as a body in that framing, and as the content of one. */
#include "formats/awschunked.h"
#include "fuzz.h"

struct decoding {
    struct awschunked decoder;
    struct buf content;
    bool refused;
    struct error err;
};

static void decoding_done(struct decoding *decoding)
{
    awschunked_done(&decoding->decoder);
    buf_done(&decoding->content);
}

static bool keep(void *content, const char *data, size_t len, struct error *err)
{
    (void)err;
    buf_add(content, data, len);
    return true;
}

static struct decoding decode(const char *data, size_t len, uint64_t seed)
{
    struct decoding out = {0};
    FUZZ_EACH_PIECE(piece, data, len, seed) {
        if (!awschunked_feed(&out.decoder, piece.data, piece.len, keep, &out.content, &out.err)) {
            out.refused = true;
            break;
        }
    }
    CHECK(out.content.len <= len && out.decoder.line.len <= 1025 && out.decoder.trailers.len <= 8);
    CHECK(!out.refused || out.err.kind == ERROR_INVALID);
    return out;
}

static void check_as_body(const char *data, size_t len)
{
    SCOPED(decoding_done) struct decoding whole = decode(data, len, 0);
    SCOPED(decoding_done) struct decoding cut = decode(data, len, len + 1);
    CHECK(whole.refused == cut.refused && whole.decoder.step == cut.decoder.step);
    CHECK(fuzz_same_bytes(&whole.content, &cut.content));
    SCOPED(freep) char *trailers = strv_join(&whole.decoder.trailers, "\n");
    SCOPED(freep) char *cut_trailers = strv_join(&cut.decoder.trailers, "\n");
    CHECK_SAME(trailers, cut_trailers);
}

static void check_as_content(const char *data, size_t len)
{
    SCOPED(buf_done) struct buf body = {0};
    FUZZ_EACH_PIECE(chunk, data, len, len + 1) {
        buf_printf(&body, "%zx\r\n", chunk.len);
        buf_add(&body, chunk.data, chunk.len);
        buf_add_str(&body, "\r\n");
    }
    buf_add_str(&body, "0\r\n\r\n");
    SCOPED(decoding_done) struct decoding all = decode(body.data, body.len, len + 2);
    CHECK(!all.refused && all.decoder.step == AWSCHUNKED_DONE);
    CHECK(all.content.len == len && memcmp(buf_str(&all.content), data, len) == 0);

    SCOPED(decoding_done) struct decoding part = decode(body.data, len, 0);
    CHECK(!part.refused && part.decoder.step != AWSCHUNKED_DONE);
}

void fuzz_one(char *data, size_t len)
{
    check_as_body(data, len);
    check_as_content(data, len);
}
