#include "formats/awschunked.h"

#include <string.h>

#include "base/mem.h"
#include "base/str.h"

enum { MAX_LINE_BYTES = 1024, MAX_TRAILERS = 8, MAX_SIZE_DIGITS = 16 };

void awschunked_done(struct awschunked *decoder)
{
    buf_done(&decoder->line);
    strv_done(&decoder->trailers);
}

static bool malformed(const char *why, struct error *err)
{
    return error_set(err, ERROR_INVALID, "the body is not valid aws-chunked: %s", why);
}

static bool take_size(struct awschunked *decoder, const char *line, struct error *err)
{
    size_t digits = strspn(line, "0123456789abcdefABCDEF");
    if (digits == 0 || digits > MAX_SIZE_DIGITS || (line[digits] && line[digits] != ';')) {
        return malformed("a chunk does not start with its size", err);
    }
    decoder->left = strtoull(line, NULL, 16);
    decoder->step = decoder->left > 0 ? AWSCHUNKED_DATA : AWSCHUNKED_TRAILERS;
    return true;
}

static bool take_trailer(struct awschunked *decoder, char *line, struct error *err)
{
    if (!*line) {
        decoder->step = AWSCHUNKED_DONE;
        return true;
    }
    char *colon = strchr(line, ':');
    if (!colon || decoder->trailers.len == MAX_TRAILERS) {
        return malformed("its trailers are too many, or one has no name", err);
    }
    *colon = '\0';
    strv_addf(&decoder->trailers, "%s: %s", str_trim(line), str_trim(colon + 1));
    return true;
}

static bool take_line(struct awschunked *decoder, char *line, struct error *err)
{
    if (decoder->step == AWSCHUNKED_SIZE) {
        return take_size(decoder, line, err);
    }
    if (decoder->step == AWSCHUNKED_TRAILERS) {
        return take_trailer(decoder, line, err);
    }
    if (decoder->step == AWSCHUNKED_DATA_END) {
        decoder->step = AWSCHUNKED_SIZE;
    }
    return !*line || malformed("it has more bytes than its sizes say", err);
}

static bool add_to_line(struct awschunked *decoder, char c, struct error *err)
{
    if (c == '\n') {
        SCOPED(freep) char *line = buf_take(&decoder->line);
        return take_line(decoder, str_trim(line), err);
    }
    buf_add_char(&decoder->line, c);
    return (c != '\0' && decoder->line.len <= MAX_LINE_BYTES) ||
           malformed("a line is too long, or is not text", err);
}

bool awschunked_feed(struct awschunked *decoder, const char *data, size_t len,
                     awschunked_sink *sink, void *arg, struct error *err)
{
    for (size_t step; len > 0; data += step, len -= step) {
        if (decoder->step != AWSCHUNKED_DATA) {
            step = 1;
            if (!add_to_line(decoder, *data, err)) {
                return false;
            }
            continue;
        }
        step = MIN(len, decoder->left);
        decoder->left -= step;
        decoder->step = decoder->left > 0 ? AWSCHUNKED_DATA : AWSCHUNKED_DATA_END;
        if (!sink(arg, data, step, err)) {
            return false;
        }
    }
    return true;
}
