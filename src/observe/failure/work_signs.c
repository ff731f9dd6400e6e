#include "observe/failure/work_signs.h"

#include <ctype.h>
#include <string.h>

#include "base/mem.h"
#include "base/str.h"
#include "base/vec.h"

/* A run is this many lines of one form, among RUN_WITHIN_LINES lines. */
enum { RUN_STEPS = 3, RUN_WITHIN_LINES = 12, TELLING_WORD_BYTES = 5 };

uint32_t work_signs_step_form(const char *line)
{
    if (isspace((unsigned char)*line) || !strpbrk(line, "0123456789")) {
        return 0;
    }
    uint32_t form = 1;
    for (; *line; line++) {
        form = isalpha((unsigned char)*line) ? form * 31 + (unsigned char)*line : form;
    }
    return form;
}

/* The words must start a clause, unlike those of "failed after retrying". */
bool work_signs_is_recovery(const char *line)
{
    static const char *const words[] = {
        "falling back", "retrying",     "trying ",  "will retry", "rebuilding",
        "recomputing",  "ignoring",     "skipping", "going on",   "continuing",
        "using ",       "switching to", "reducing", "defaulting", "starting from scratch",
    };
    for (const char *at = line; *at; at += strcspn(at, ",;.:(-")) {
        at += strspn(at, ",;.:(- ");
        for (size_t i = 0; i < ARRAY_LEN(words); i++) {
            if (strncasecmp(at, words[i], strlen(words[i])) == 0) {
                return true;
            }
        }
    }
    return false;
}

/* How many of the lines before `end`, from `first` on, have the form of the line at `model`. */
static size_t count_alike(const struct strv *lines, size_t first, size_t end, size_t model)
{
    uint32_t form = work_signs_step_form(lines->items[model]);
    size_t count = 0;
    for (size_t i = first; form && i < end; i++) {
        count += work_signs_step_form(lines->items[i]) == form;
    }
    return count;
}

static bool has_run(const struct strv *lines, size_t first, size_t end)
{
    for (size_t i = first; i < end; i++) {
        if (count_alike(lines, i, MIN(i + RUN_WITHIN_LINES, end), i) >= RUN_STEPS) {
            return true;
        }
    }
    return false;
}

bool work_signs_end_in_verdict(const struct strv *lines)
{
    if (lines->len == 0) {
        return false;
    }
    size_t last = lines->len - 1;
    return count_alike(lines, 0, last, last) == 0 &&
           has_run(lines, last - MIN(last, RUN_WITHIN_LINES), last);
}

static bool shares_a_word(const char *line, const char *exception)
{
    SCOPED(strv_done) struct strv words = {0};
    strv_split(&words, line, " ,;.:()'\"");
    VEC_EACH(word, &words) {
        if (strlen(*word) >= TELLING_WORD_BYTES && !strcasestr("error failed", *word) &&
            strcasestr(exception, *word)) {
            return true;
        }
    }
    return false;
}

bool work_signs_show_retry(const struct strv *lines, const char *exception)
{
    for (size_t i = lines->len; i-- > 0;) {
        if (work_signs_is_recovery(lines->items[i]) && shares_a_word(lines->items[i], exception)) {
            return has_run(lines, i + 1, lines->len);
        }
    }
    return false;
}
