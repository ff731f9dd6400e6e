#include "job/manage/resume_arguments.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "base/mem.h"
#include "base/str.h"

/* What follows `key` at the start of `text`, or NULL. */
static const char *after_key(const char *text, const char *key)
{
    for (; *key; text++, key++) {
        if (*text != *key && !(*text && strchr("-_", *text) && strchr("-_", *key))) {
            return NULL;
        }
    }
    return text;
}

static bool is_value(const struct strv *arguments, size_t at)
{
    const char *word = at < arguments->len ? arguments->items[at] : "--";
    return *word != '-' || !word[1] || isdigit((unsigned char)word[1]) || word[1] == '.';
}

static bool is_truth(const char *word)
{
    return strcasecmp(word, "true") == 0 || strcasecmp(word, "false") == 0;
}

/* An option that is to be true or false may be a switch, and the word after it an operand. */
static bool has_one_value(const struct strv *arguments, size_t option, const char *new_value)
{
    return is_value(arguments, option + 1) && !is_value(arguments, option + 2) &&
           (!is_truth(new_value) || is_truth(arguments->items[option + 1]));
}

static bool negates(const char *word, const char *key)
{
    const char *name = after_key(word, "--no-") ?: str_after(word, "--no");
    return name && str_eq(after_key(name, key), "");
}

bool resume_arguments_set(struct strv *arguments, const char *key, const char *value,
                          bool *ret_changed, struct error *err)
{
    bool changed = false;
    for (size_t i = 0; i < arguments->len; i++) {
        const char *word = arguments->items[i];
        const char *rest = after_key(word + strspn(word, "-+"), key);
        bool is_option = rest && !*rest && *word == '-';
        if (rest && *rest == '=') {
            SCOPED(freep) char *new_word = xasprintf("%.*s=%s", (int)(rest - word), word, value);
            str_assign(&arguments->items[i], new_word);
            changed = true;
        } else if (is_option && has_one_value(arguments, i, value)) {
            str_assign(&arguments->items[++i], value);
            changed = true;
        } else if (is_option || negates(word, key)) {
            return error_set(err, ERROR_INVALID, "the job's old ARG %s would undo -p %s", word,
                             key);
        }
    }
    *ret_changed = changed;
    return true;
}
