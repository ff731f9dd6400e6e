#include "base/strv.h"

#include <string.h>

#include "base/buf.h"
#include "base/str.h"
#include "base/vec.h"

void strv_done(struct strv *strv)
{
    VEC_EACH(item, strv) {
        free(*item);
    }
    free(strv->items);
    *strv = (struct strv){0};
}

void strv_add_owned(struct strv *strv, char *text)
{
    VEC_PUSH(strv, text);
    VEC_PUSH(strv, NULL);
    strv->len--;
}

void strv_add(struct strv *strv, const char *text)
{
    strv_add_owned(strv, xstrdup(text));
}

void strv_addf(struct strv *strv, const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    strv_add_owned(strv, xvasprintf(fmt, args));
    va_end(args);
}

void strv_extend(struct strv *strv, char *const *items)
{
    for (; items && *items; items++) {
        strv_add(strv, *items);
    }
}

void strv_split(struct strv *strv, const char *text, const char *separators)
{
    while (*(text += strspn(text, separators))) {
        size_t len = strcspn(text, separators);
        strv_add_owned(strv, xstrndup(text, len));
        text += len;
    }
}

bool strv_has(const struct strv *strv, const char *text)
{
    VEC_EACH(item, strv) {
        if (str_eq(*item, text)) {
            return true;
        }
    }
    return false;
}

static int compare_items(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void strv_sort(struct strv *strv)
{
    VEC_SORT(strv, compare_items);
}

char *strv_join(const struct strv *strv, const char *separator)
{
    struct buf joined = {0};
    for (size_t i = 0; i < strv->len; i++) {
        buf_add_str(&joined, i > 0 ? separator : "");
        buf_add_str(&joined, strv->items[i]);
    }
    return buf_take(&joined);
}

static char **find_variable(const struct strv *env, const char *name)
{
    VEC_EACH(item, env) {
        const char *rest = str_after(*item, name);
        if (rest && *rest == '=') {
            return item;
        }
    }
    return NULL;
}

const char *strv_getenv(const struct strv *env, const char *name)
{
    char **item = find_variable(env, name);
    return item ? *item + strlen(name) + 1 : NULL;
}

void strv_setenv(struct strv *env, const char *name, const char *value)
{
    /* Formatted first, since `value` may point into the item that it replaces. */
    char *assignment = value ? xasprintf("%s=%s", name, value) : NULL;
    char **item = find_variable(env, name);
    if (item) {
        free(*item);
        memmove(item, item + 1, (env->len - (size_t)(item - env->items)) * sizeof(*item));
        env->len--;
    }
    if (assignment) {
        strv_add_owned(env, assignment);
    }
}
