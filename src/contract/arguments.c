#include "contract/arguments.h"

#include <string.h>

#include "base/secrets.h"
#include "base/str.h"
#include "base/utf8.h"
#include "contract/pytext.h"

static char *format_name(const char *name)
{
    size_t len = utf8_count(name);
    return xasprintf("%.*s%s", (int)MIN(len, 2), "--", name);
}

static char *format_value(const struct pyvalue *value)
{
    if (value->kind != PY_DICT) {
        return value->kind == PY_NONE ? xstrdup("") : pyvalue_to_str(value);
    }
    struct buf pairs = {0};
    SCOPED(freep) const struct pyvalue **sorted = pyvalue_sorted(value);
    for (size_t i = 0; sorted[i]; i++) {
        SCOPED(freep) char *text = pyvalue_to_str(sorted[i]);
        buf_printf(&pairs, "%s%s=%s", i > 0 ? "," : "", sorted[i]->key, text);
    }
    return buf_take(&pairs);
}

bool arguments_add(struct strv *argv, const struct pyvalue *hyperparameters, struct error *err)
{
    SCOPED(freep) const struct pyvalue **sorted = pyvalue_sorted(hyperparameters);
    for (const struct pyvalue **item = sorted; *item; item++) {
        SCOPED(freep) char *value = format_value(*item);
        if (!pytext_is_passable((*item)->key) || !pytext_is_passable(value)) {
            SCOPED(freep) char *name = utf8_printable((*item)->key);
            return error_set(err, ERROR_INVALID,
                             "hyperparameter '%s' holds a NUL character or half a surrogate pair, "
                             "which no argument can carry; encode it, for example as Base64",
                             name);
        }
        strv_add_owned(argv, format_name((*item)->key));
        strv_add(argv, value);
    }
    return true;
}

void arguments_through_shell(struct strv *command, const struct strv *arguments,
                             const struct strv *literal)
{
    SCOPED(buf_done) struct buf line = {0};
    buf_add_str(&line, "exec \"$@\"");
    VEC_EACH(word, arguments) {
        buf_printf(&line, " %s", *word);
    }
    VEC_EACH(word, literal) {
        buf_add_char(&line, ' ');
        str_add_shell_word(&line, *word);
    }
    struct strv wrapped = {0};
    strv_extend(&wrapped, (char *[]){"/bin/sh", "-c", line.data, "sh", NULL});
    strv_extend(&wrapped, command->items);
    strv_done(command);
    *command = wrapped;
}

static void add_word(struct buf *out, const char *word)
{
    SCOPED(freep) char *printable = utf8_printable(word);
    buf_add_char(out, ' ');
    str_add_shell_word(out, printable);
}

void arguments_describe(struct buf *out, const struct strv *arguments)
{
    for (size_t i = 0; i + 1 < arguments->len; i += 2) {
        const char *name = arguments->items[i];
        SCOPED(freep) char *value = secrets_mask_value(NULL, name, arguments->items[i + 1]);
        add_word(out, name);
        add_word(out, value);
    }
}
