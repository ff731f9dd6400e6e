/* Checkpoint formats: the input as a file that a script has saved. */
#include "formats/checkpoint.h"
#include "fuzz.h"

struct finding {
    enum checkpoint_verdict verdict;
    const char *format;
};

static struct finding judge(int fd, size_t len)
{
    struct finding found = {0};
    found.verdict = checkpoint_check(fd, (int64_t)len, &found.format);
    CHECK((found.verdict == CHECKPOINT_UNKNOWN) == !found.format);
    return found;
}

/* What jansson takes is whole, and torn if it is cut before its last bracket. */
static void check_json(int fd, const char *data, size_t len, size_t cut, struct finding found)
{
    SCOPED_JSON json_t *json = strlen(data) == len ? json_loads(data, 0, NULL) : NULL;
    if (!json || len > 2000) { /* which could be nested too deep for us */
        return;
    }
    CHECK(found.verdict == CHECKPOINT_WHOLE);
    if (strspn(data, " \t\r\n") < cut && strpbrk(data + cut, "]}")) {
        CHECK(judge(fd, cut).verdict == CHECKPOINT_TORN);
    }
}

void fuzz_one(char *data, size_t len)
{
    int fd = fuzz_file(data, len);
    size_t cut = len > 0 ? len - 1 - (uint8_t)data[len / 2] % len : 0;
    struct finding found = judge(fd, len);
    struct finding of_start = judge(fd, cut);
    check_json(fd, data, len, cut, found);

    /* These formats have only one place to end. */
    if (found.verdict == CHECKPOINT_WHOLE && str_eq(found.format, of_start.format) &&
        !str_eq(found.format, "JSON") && !str_eq(found.format, "zip")) {
        CHECK(of_start.verdict != CHECKPOINT_WHOLE);
    }

    /* What lies beyond the size makes no difference. */
    struct finding alone = judge(fuzz_file(data, cut), cut);
    CHECK(alone.verdict == of_start.verdict && str_eq(alone.format, of_start.format));
}
