#include "observe/metrics/printed_losses.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#include "base/log.h"
#include "base/str.h"
#include "observe/metrics/printed_number.h"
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

/* NULL if there is no room for another name. Half of the room is kept for losses. */
static struct printed_name *look_up(struct printed_losses *losses, const char *name, size_t len,
                                    bool is_result)
{
    VEC_EACH(known, &losses->names) {
        if (strncmp(known->name, name, len) == 0 && !known->name[len]) {
            return known;
        }
    }
    if (losses->names.len >= PRINTED_LOSSES_MAX / (is_result ? 2 : 1)) {
        return NULL;
    }
    struct printed_name added = {.name = xstrndup(name, len)};
    SCOPED(loss_name_done) struct loss_name meaning;
    loss_name_init(&meaning, added.name);
    bool is_timing = str_ends(added.name, "time") || str_ends(added.name, "_per_second");
    added.is_wanted =
        (is_result ? !is_timing : meaning.is_loss) && !strv_has(&losses->defined, added.name);
    added.is_validation = meaning.is_validation;
    VEC_PUSH(&losses->names, added);
    return &losses->names.items[losses->names.len - 1];
}

static bool is_name_character(char c)
{
    return isalnum((unsigned char)c) || (c && strchr("_/.-", c));
}

/* Reads what follows a name: "=0.5", ": 0.5", "': 0.5" or "': '0.5'". */
static bool read_value(const char *text, bool is_cut, struct printed_number *ret_number)
{
    text += *text == '\'';
    if (*text != ':' && *text != '=') {
        return false;
    }
    const char *at = text + 1 + strspn(text + 1, " '");
    if (!printed_number_read(at, at, at + strcspn(at, " "), true, ret_number)) {
        return false;
    }
    ret_number->is_clear &= *ret_number->end || !is_cut;
    return !ret_number->is_clear || strchr(" ,']}", *ret_number->end);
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

struct printed_line {
    enum form form;
    const char *values;
    bool overdrawn;
    bool is_cut; /* tqdm cuts its line off at the width that it is given, even within a number. */
    struct metric_point point; /* what its points have in common */
};

static void skip_unclear(struct printed_name *known, const struct printed_number *number,
                         int64_t wall_ms, struct points *out)
{
    if (!TAKE_AND_SET(known->has_skipped, true)) {
        log_warning("the metric %s skips values such as '%.*s', which are cut off or can be read "
                    "in several ways; print a plain number",
                    known->name, (int)strspn(number->start, "0123456789.,_:/-eEMGTB"),
                    number->start);
        points_add_gap(out, wall_ms);
    }
}

/* Records the values whose names have the MARK, or with a `prefix` the others that start so. */
static void record(struct printed_losses *losses, const struct printed_line *line,
                   const char *prefix, struct points *out)
{
    for (const char *at = line->values; (at = strstr(at, prefix ?: MARK));) {
        const char *name = at;
        while (name > line->values && is_name_character(name[-1])) {
            name--;
        }
        while (is_name_character(*at)) {
            at++;
        }
        size_t len = (size_t)(at - name);
        struct printed_number number;
        if (len > NAME_MAX_BYTES || !read_value(at, line->is_cut, &number) ||
            (prefix && (!str_starts(name, prefix) || memmem(name, len, MARK, strlen(MARK))))) {
            continue;
        }
        struct printed_name *known = look_up(losses, name, len, prefix != NULL);
        if (!known || !known->is_wanted) {
            continue;
        }
        struct metric_point point = line->point;
        point.name = known->name;
        point.value = number.value;
        if (!number.is_clear) {
            skip_unclear(known, &number, point.wall_ms, out);
        } else if (is_news(known, line->form, line->overdrawn, line->values, &point)) {
            points_add(out, point);
            known->value = point.value;
            known->wall_ms = point.wall_ms;
            known->has_value = true;
        }
    }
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
    struct printed_line line = {.overdrawn = overdrawn};
    const char *printed = line_prefix_strip(tag.end, &tag.origin);
    line.form = form_of(printed, &line.values);
    if (line.form == FORM_NONE) {
        return;
    }
    line.is_cut =
        line.form == FORM_BAR && strrchr(printed, '[') && !strchr(strrchr(printed, '['), ']');
    line.point = (struct metric_point){METRIC_PRINTED, .wall_ms = wall_ms, .step = METRIC_NO_STEP,
                                       .rank = tag.origin.rank == NO_RANK ? METRIC_NO_RANK
                                                                          : tag.origin.rank};
    record(losses, &line, NULL, out);
    if (line.form != FORM_BAR) {
        record(losses, &line, line.form == FORM_DICTIONARY ? "eval_" : "val_", out);
    }
}
