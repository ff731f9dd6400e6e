#include "fuzz.h"

#include <ctype.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/log.h"

static int file_fd = -1;
static char file_path[32];

static void say_nothing(enum log_level level, const char *line, void *arg)
{
    (void)level, (void)line, (void)arg;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    log_redirect(say_nothing, NULL);
    SCOPED(freep) char *copy = xmalloc(len + 1);
    memcpy(copy, data, len);
    copy[len] = '\0';
    fuzz_one(copy, len);
    return 0;
}

void fuzz_fail(const char *file, int line, const char *what, const char *more)
{
    fprintf(stderr, "%s:%d: not so: %s\n%s\n", file, line, what, more);
    abort();
}

void fuzz_check_same(const char *file, int line, const char *a, const char *b)
{
    if (!str_eq(a, b)) {
        fuzz_fail(file, line, "they are the same", xasprintf("%s\n%s", a ?: "NULL", b ?: "NULL"));
    }
}

bool fuzz_is_utf8(const char *text)
{
    return utf8_valid(text, strlen(text));
}

bool fuzz_same_bytes(const struct buf *a, const struct buf *b)
{
    return a->len == b->len && memcmp(buf_str(a), buf_str(b), a->len) == 0;
}

struct pieces_of fuzz_cut(const char *data, size_t len, uint64_t seed)
{
    return (struct pieces_of){.rest = data, .left = len, .seed = seed};
}

void fuzz_pieces_done(struct pieces_of *pieces)
{
    free((char *)TAKE(pieces->data));
}

bool fuzz_next_piece(struct pieces_of *pieces)
{
    fuzz_pieces_done(pieces);
    if (pieces->left == 0) {
        return false;
    }
    pieces->len = pieces->left;
    if (pieces->seed) {
        pieces->seed = pieces->seed * UINT64_C(6364136223846793005) + 1;
        size_t most = (size_t)1 << (pieces->seed >> 32) % 11;
        pieces->len = MIN(pieces->left, 1 + (pieces->seed >> 48) % most);
    }
    pieces->data = memcpy(xmalloc(pieces->len), pieces->rest, pieces->len);
    pieces->rest += pieces->len;
    pieces->left -= pieces->len;
    return true;
}

int fuzz_file(const void *data, size_t len)
{
    if (file_fd < 0) {
        file_fd = memfd_create("input", MFD_CLOEXEC);
        snprintf(file_path, sizeof(file_path), "/proc/self/fd/%d", file_fd);
    }
    struct error err;
    CHECK_OK(fd_pwrite_all(file_fd, data, len, 0, &err));
    CHECK(ftruncate(file_fd, (off_t)len) == 0);
    return file_fd;
}

const char *fuzz_file_path(void)
{
    return file_path;
}

struct message fuzz_message(char *data, size_t len)
{
    char *gap = memmem(data, len, "\n\n", 2);
    struct message message = {.body = gap ? gap + 2 : data + len};
    message.body_len = (size_t)(data + len - message.body);
    if (gap) {
        *gap = '\0';
    }
    message.first_line = strsep(&data, "\n");
    for (char *value; (value = strsep(&data, "\n"));) {
        char *name = strsep(&value, ":");
        for (char *c = name; *c; c++) {
            *c = (char)tolower((unsigned char)*c);
        }
        if (value && *name) {
            strv_addf(&message.headers, "%s: %s", name, str_trim(value));
        }
    }
    return message;
}

void fuzz_message_done(struct message *message)
{
    strv_done(&message->headers);
}

char *fuzz_take_section(char **data, size_t *len, size_t *ret_len)
{
    static const char mark[] = "\n~\n";
    char *section = *data;
    char *end = memmem(section, *len, mark, strlen(mark));
    *ret_len = end ? (size_t)(end - section) : *len;
    section[*ret_len] = '\0';
    *data += *ret_len + (end ? strlen(mark) : 0);
    *len -= (size_t)(*data - section);
    return section;
}
