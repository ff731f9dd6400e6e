#include "observe/metrics/printed_losses.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#include "base/str.h"
#include "observe/text/line_prefix.h"
#include "observe/text/lines.h"
#include "observe/text/loss_name.h"

/* What "loss" and "Loss" have in common. */
#define MARK "oss"

/* Half of COLUMN_INDENT, since a colour may interrupt the indent. */
#define PART_OF_INDENT "               "

enum { NAME_MAX_BYTES = 100, COLUMN_INDENT = 30, STRETCH_BYTES = 256 };

enum form {
    FORM_NONE,
    FORM_DICTIONARY, /* Trainer: {'loss': 0.41, 'epoch': 0.5} */
    FORM_KERAS,      /* 4/4 - 2s - 541ms/step - loss: 0.0121 - val_loss: 0.0103 */
    FORM_BAR,        /* Lightning: Epoch 0: 33%|###| 1/3 [00:00<00:00, 8.66it/s, loss=1.860] */
};

void printed_losses_done(struct printed_losses *losses)
{
    VEC_EACH(known, &losses->names) {
        free(known->name);
    }
    free(losses->names.items);
    strv_done(&losses->defined);
    buf_done(&losses->plain);
}

typedef char block __attribute__((vector_size(16)));

static block block_at(const char *text)
{
    block bytes;
    memcpy(&bytes, text, sizeof(bytes));
    return bytes;
}

/* All output passes through here, and memmem is several times slower on short words. So it only
 * gets the stretches in which the word's first, middle and last bytes are in their places. */
static inline bool has_word(const char *text, size_t len, const char *word)
{
    size_t last = strlen(word) - 1;
    for (; len >= STRETCH_BYTES + last; text += STRETCH_BYTES, len -= STRETCH_BYTES) {
        block found = {0};
        for (const char *at = text; at < text + STRETCH_BYTES; at += sizeof(block)) {
            found |=
                (block)((block_at(at) == word[0]) & (block_at(at + last / 2) == word[last / 2]) &
                        (block_at(at + last) == word[last]));
        }
        uint64_t halves[2];
        memcpy(halves, &found, sizeof(halves));
        if ((halves[0] | halves[1]) && memmem(text, STRETCH_BYTES + last, word, last + 1)) {
            return true;
        }
    }
    return memmem(text, len, word, last + 1);
}

/* Each form of line has one of the signs that form_of looks for. */
bool printed_losses_may_be_in(const char *text, size_t len)
{
    return has_word(text, len, MARK) &&
           ((memchr(text, '{', len) && has_word(text, len, "{'")) ||
            has_word(text, len, PART_OF_INDENT) ||
            (memchr(text, '/', len) &&
             (has_word(text, len, "it/s") || has_word(text, len, "s/it") ||
              has_word(text, len, "s/step"))) ||
            (memchr(text, 'E', len) && has_word(text, len, "ETA: ")));
}

/* `ret_values` is where the names and values start. */
static enum form form_of(const char *line, const char **ret_values)
{
    const char *dictionary = strstr(line, "{'");
    if (dictionary && (strstr(dictionary, "'epoch': ") || str_starts(dictionary, "{'loss': ") ||
                       str_starts(dictionary, "{'eval_"))) {
        *ret_values = dictionary;
        return FORM_DICTIONARY;
    }
    const char *pace = strstr(line, "s/step - ") ?: strstr(line, " - ETA: ");
    if (pace) {
        *ret_values = pace;
        return FORM_KERAS;
    }
    /* Drawn by rich, the bar has its values in a column at the right. */
    const char *rate = strstr(line, "it/s") ?: strstr(line, "s/it");
    *ret_values = rate ?: line;
    bool in_column = strspn(line, " ") >= COLUMN_INDENT && !strchr(line, '=');
    return rate || in_column ? FORM_BAR : FORM_NONE;
}

/* NULL if there is no room for another name. */
static struct printed_name *look_up(struct printed_losses *losses, const char *name, size_t len)
{
    VEC_EACH(known, &losses->names) {
        if (strncmp(known->name, name, len) == 0 && !known->name[len]) {
            return known;
        }
    }
    if (losses->names.len == PRINTED_LOSSES_MAX) {
        return NULL;
    }
    struct printed_name added = {.name = xstrndup(name, len)};
    SCOPED(loss_name_done) struct loss_name meaning;
    loss_name_init(&meaning, added.name);
    added.is_loss = meaning.is_loss && !strv_has(&losses->defined, added.name);
    added.is_validation = meaning.is_validation;
    VEC_PUSH(&losses->names, added);
    return &losses->names.items[losses->names.len - 1];
}

static bool is_name_character(char c)
{
    return isalnum((unsigned char)c) || (c && strchr("_/.-", c));
}

/* Reads what follows a name: "=0.5", ": 0.5", "': 0.5" or "': '0.5'". */
static bool read_value(const char *text, double *ret_value)
{
    text += *text == '\'';
    if (*text != ':' && *text != '=') {
        return false;
    }
    text += 1 + strspn(text + 1, " '");
    char *end;
    *ret_value = strtod(text, &end);
    return end > text && strchr(" ,']}", *end);
}

/* A bar shows a value again at each redraw, and a validation loss all through the next epoch. Keras
 * redraws a running mean, of which the last says most. */
static bool is_news(const struct printed_name *known, enum form form, bool overdrawn,
                    const char *values, const struct metric_point *point)
{
    bool same = known->has_value && !(known->value < point->value || known->value > point->value) &&
                !isnan(known->value) == !isnan(point->value);
    /* Lightning 1 shows "loss=nan" until its first step is done. */
    if (form == FORM_BAR && !known->has_value && isnan(point->value) &&
        str_eq(known->name, "loss") && strstr(values, "v_num=")) {
        return false;
    }
    if (form == FORM_BAR) {
        return !same || (!known->is_validation && !str_ends(known->name, "_epoch") &&
                         point->wall_ms - known->wall_ms >= LINES_REDRAW_EVERY_MS);
    }
    return !overdrawn || form == FORM_DICTIONARY ||
           (!same && !(isfinite(point->value) && isfinite(known->value)));
}

void printed_losses_match(struct printed_losses *losses, const char *text, size_t len,
                          int64_t wall_ms, bool overdrawn, struct points *out)
{
    if (!printed_losses_may_be_in(text, len)) {
        return;
    }
    buf_set_len(&losses->plain, 0);
    line_prefix_add_plain(&losses->plain, text, len);
    char *plain = losses->plain.data;
    plain[strcspn(plain, "\b")] = '\0'; /* Keras rubs its line out before it draws the next */
    struct line_prefix_tag tag = {.end = plain, .origin = ORIGIN_UNKNOWN};
    line_prefix_find_tag(plain, &tag);
    const char *values;
    enum form form = form_of(line_prefix_strip(tag.end, &tag.origin), &values);
    for (const char *at = values; form != FORM_NONE && (at = strstr(at, MARK));) {
        const char *name = at;
        while (name > values && is_name_character(name[-1])) {
            name--;
        }
        while (is_name_character(*at)) {
            at++;
        }
        struct metric_point point = {METRIC_PRINTED, .wall_ms = wall_ms, .step = METRIC_NO_STEP,
                                     .rank = tag.origin.rank == NO_RANK ? METRIC_NO_RANK
                                                                        : tag.origin.rank};
        struct printed_name *known = at - name <= NAME_MAX_BYTES && read_value(at, &point.value)
                                         ? look_up(losses, name, (size_t)(at - name))
                                         : NULL;
        if (known && known->is_loss && is_news(known, form, overdrawn, values, &point)) {
            point.name = known->name;
            points_add(out, point);
            known->value = point.value;
            known->wall_ms = wall_ms;
            known->has_value = true;
        }
    }
}
