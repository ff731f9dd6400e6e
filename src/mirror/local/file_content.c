#include "mirror/local/file_content.h"

#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/mem.h"
#include "base/str.h"
#include "formats/checkpoint.h"
#include "formats/tfevents.h"

enum { SAMPLE_BYTES = 512, LONGEST_LINE_BYTES = 64 * 1024 };

static size_t read_some(int fd, char *data, size_t len, int64_t offset)
{
    ssize_t got = pread(fd, data, len, offset);
    return got > 0 ? (size_t)got : 0;
}

static uint64_t sample(int fd, const char *head, int64_t size)
{
    char tail[SAMPLE_BYTES];
    size_t len = size > SAMPLE_BYTES ? read_some(fd, tail, sizeof(tail), size - SAMPLE_BYTES) : 0;
    return XXH3_64bits_withSeed(tail, len, XXH3_64bits(head, (size_t)MIN(size, SAMPLE_BYTES)));
}

static bool is_text(const char *head, size_t len)
{
    for (size_t i = 0; i < len; i++) {
        if ((unsigned char)head[i] < ' ' && !(head[i] && strchr("\n\r\t\b\f\033", head[i]))) {
            return false;
        }
    }
    return len < SAMPLE_BYTES || memchr(head, '\n', len) || strchr("{[", head[0]);
}

static enum content_kind find_kind(int fd, const char *head, size_t len)
{
    if (len == 0) {
        return CONTENT_EMPTY;
    }
    if (memcmp(head, "SQLite format 3", sizeof("SQLite format 3")) == 0) {
        return CONTENT_SQLITE;
    }
    if (is_text(head, len)) {
        return CONTENT_TEXT;
    }
    /* An event file begins with a short record, whose length has a checksum. */
    bool may_be_events = memcmp(head + 2, "\0\0\0\0\0\0", 6) == 0 && head[8] != '{';
    return may_be_events && tfevents_valid_prefix(fd, (int64_t)len) > 0 ? CONTENT_EVENTS
                                                                        : CONTENT_OTHER;
}

static void check_format(int fd, struct file_content *content)
{
    const char *format = NULL;
    enum checkpoint_verdict verdict = checkpoint_check(fd, content->size, &format);
    bool is_json = str_eq(format, "JSON");
    if (verdict == CHECKPOINT_WHOLE) {
        content->proof = str_eq(format, "zip") ? PROOF_CLOSED : PROOF_WHOLE;
    } else if (verdict == CHECKPOINT_TORN) {
        content->proof = is_json ? PROOF_CUT_TEXT : PROOF_CUT;
    }
    if (format && !is_json) {
        content->kind = CONTENT_WEIGHTS;
    }
}

struct file_content file_content_read(int fd, int64_t size, bool is_open,
                                      const struct file_content *earlier)
{
    char head[SAMPLE_BYTES] = {0};
    size_t len = read_some(fd, head, (size_t)MIN(size, SAMPLE_BYTES), 0);
    struct file_content content = {
        .kind = find_kind(fd, head, len),
        .size = size,
        .sample = sample(fd, head, size),
        .is_append = earlier->size > 0 && size > earlier->size &&
                     sample(fd, head, earlier->size) == earlier->sample,
    };
    if (content.kind == CONTENT_OTHER || (content.kind == CONTENT_TEXT && !is_open)) {
        check_format(fd, &content);
    }
    return content;
}

int64_t file_content_valid_prefix(int fd, int64_t size, enum content_kind kind)
{
    if (kind != CONTENT_TEXT) {
        return kind == CONTENT_EVENTS ? tfevents_valid_prefix(fd, size) : size;
    }
    size_t len = (size_t)MIN(size, LONGEST_LINE_BYTES);
    SCOPED(freep) char *tail = xmalloc(len + 1);
    const char *newline = memrchr(tail, '\n', read_some(fd, tail, len, size - (int64_t)len));
    return newline ? size - (int64_t)len + (newline - tail) + 1 : size;
}
