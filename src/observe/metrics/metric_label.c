#include "observe/metrics/metric_label.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "base/mem.h"
#include "base/str.h"

#define SEPARATORS " _/-"
#define ANY_SEPARATOR "[" SEPARATORS "]"

enum { WORD_MAX_BYTES = 32 };

const char *metric_label_phase(const char *name)
{
    static const char *const phases[] = {"train",      "training",   "val",  "valid",
                                         "validation", "validating", "eval", "evaluation",
                                         "evaluating", "dev",        "test", "testing"};
    for (size_t i = 0; i < ARRAY_LEN(phases); i++) {
        size_t len = strlen(phases[i]);
        if (strncasecmp(name, phases[i], len) == 0 && !isalpha((unsigned char)name[len])) {
            return phases[i];
        }
    }
    return NULL;
}

/* It finds "val_loss=0.3", "Val loss: 0.3", "'val_loss': tensor(nan)", a table's row, and the 98
 * of "Accuracy: 9812/10000 (98%)". */
static char *regex_for(const char *optional_word, const char *name)
{
    struct buf regex = {0};
    buf_add_str(&regex, "(?i)(?<![\\w/-])");
    if (optional_word) {
        buf_printf(&regex, "(?:%s" ANY_SEPARATOR ")?", optional_word);
    }
    for (const char *c = name; *c; c++) {
        if (strchr(SEPARATORS, *c)) {
            buf_add_str(&regex, ANY_SEPARATOR);
        } else {
            buf_printf(&regex, "%s%c", ispunct((unsigned char)*c) ? "\\" : "", *c);
        }
    }
    buf_add_str(&regex, "['\"]?(?:\\s*[:=|│]\\s*|\\s+)(?:['\"[]|[\\w./]+ ?\\()*"
                        "([-+]?(?:\\d*\\.?\\d+(?:e[-+]?\\d+)?|nan\\b|inf(?:inity)?\\b))");
    return buf_take(&regex);
}

char *metric_label_regex(const char *metric)
{
    return regex_for(NULL, metric);
}

/* The phase of a name in the form that metric_label_series gives, such as "val/loss", or NULL. */
static const char *loose_phase_of(const char *metric)
{
    const char *phase = metric_label_phase(metric);
    return phase && strchr(metric, '/') && strchr(SEPARATORS, metric[strlen(phase)]) ? phase : NULL;
}

char *metric_label_search(const char *metric)
{
    const char *phase = loose_phase_of(metric);
    return regex_for(phase, metric + (phase ? strlen(phase) + 1 : 0));
}

static bool is_in_word(char c)
{
    return isalnum((unsigned char)c) || c == '_' || c == '-';
}

/* The last phase that is a word by itself, and no part of a path or a file's name. */
static const char *find_phase(const char *start, const char *end)
{
    const char *found = NULL;
    for (const char *at = start; at < end; at++) {
        bool begins = at == start || (!isalnum((unsigned char)at[-1]) && !strchr("_/", at[-1]));
        const char *phase = begins ? metric_label_phase(at) : NULL;
        const char *after = phase ? at + strlen(phase) : NULL;
        if (phase && !is_in_word(*after) && *after != '/' &&
            !(*after == '.' && isalpha((unsigned char)after[1]))) {
            found = phase;
        }
    }
    return found;
}

/* The word before the match, in lower case, or NULL. One with a digit is a counter such as
 * "epoch3", unless it is like "top-5". */
static char *find_word(const char *start, const char *match)
{
    if (match <= start || match[-1] != ' ') {
        return NULL;
    }
    const char *at = match - 1;
    while (at > start && is_in_word(at[-1])) {
        at--;
    }
    size_t len = (size_t)(match - 1 - at);
    bool is_counter = strcspn(at, "0123456789") < len && strncasecmp(at, "top", 3) != 0;
    if (!isalpha((unsigned char)*at) || len > WORD_MAX_BYTES || is_counter ||
        (at > start && strchr("=/", at[-1]))) {
        return NULL;
    }
    char *word = xstrndup(at, len);
    for (char *c = word; *c; c++) {
        *c = (char)tolower((unsigned char)*c);
    }
    return word;
}

char *metric_label_series(const char *metric, const char *start, const char *message,
                          const char *match)
{
    const char *phase = find_phase(start, match);
    const char *wanted = loose_phase_of(metric);
    if (wanted && metric_label_phase(match) != wanted && phase != wanted) {
        return NULL;
    }
    SCOPED(freep) char *word = find_word(MAX(start, message), match);
    if (metric_label_phase(metric) || (word && metric_label_phase(word))) {
        phase = NULL;
    }
    return phase && word   ? xasprintf("%s_%s/%s", phase, word, metric)
           : phase || word ? xasprintf("%s/%s", phase ?: word, metric)
                           : xstrdup(metric);
}
