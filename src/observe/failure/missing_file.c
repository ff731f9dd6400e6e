#include "observe/failure/missing_file.h"

#include <string.h>

#include "base/mem.h"
#include "base/str.h"
#include "base/vec.h"

static bool says_missing(const char *cause)
{
    static const char *const phrases[] = {"no such file", "filenotfound", "not found",
                                          "not exist",    "n't exist",    "not find",
                                          "n't find",     "not open",     "n't open"};
    for (size_t i = 0; i < ARRAY_LEN(phrases); i++) {
        if (strcasestr(cause, phrases[i])) {
            return true;
        }
    }
    return false;
}

void missing_file_paths(const char *cause, struct strv *paths)
{
    if (!says_missing(cause)) {
        return;
    }
    for (const char *open = cause; (open = strpbrk(open, "'\"")); open++) {
        const char *close = open > cause && open[-1] == ' ' ? strchr(open + 1, *open) : NULL;
        if (close && close > open + 1) {
            strv_add_owned(paths, xstrndup(open + 1, (size_t)(close - open - 1)));
            open = close;
        }
    }
    /* Without quotes, only a slash or a dot tells a path from a word of the message. */
    SCOPED(strv_done) struct strv words = {0};
    strv_split(&words, cause, " :,;()[]'\"`");
    VEC_EACH(word, &words) {
        (*word)[strlen(*word) - str_ends(*word, ".")] = '\0';
        if (strpbrk(*word, "/.") && !strv_has(paths, *word)) {
            strv_add(paths, *word);
        }
    }
}
