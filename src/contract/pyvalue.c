#include "contract/pyvalue.h"

#include <inttypes.h>

#include "base/str.h"
#include "contract/pytext.h"

struct pyvalue *pyvalue_new(enum pyvalue_kind kind)
{
    struct pyvalue *value = xcalloc(1, sizeof(*value));
    value->kind = kind;
    return value;
}

struct pyvalue *pyvalue_bool(bool truth)
{
    struct pyvalue *value = pyvalue_new(PY_BOOL);
    value->truth = truth;
    return value;
}

struct pyvalue *pyvalue_int(int64_t number)
{
    struct pyvalue *value = pyvalue_new(PY_INT);
    value->text = xasprintf("%" PRId64, number);
    return value;
}

struct pyvalue *pyvalue_str(const char *text)
{
    struct pyvalue *value = pyvalue_new(text ? PY_STR : PY_NONE);
    value->text = xstrdup(text);
    return value;
}

struct pyvalue *pyvalue_copy(const struct pyvalue *value)
{
    struct pyvalue *copy = pyvalue_new(value->kind);
    copy->truth = value->truth;
    copy->real = value->real;
    copy->text = xstrdup(value->text);
    VEC_EACH(item, &value->items) {
        if (value->kind == PY_DICT) {
            pyvalue_set(copy, (*item)->key, pyvalue_copy(*item));
        } else {
            pyvalue_append(copy, pyvalue_copy(*item));
        }
    }
    return copy;
}

void pyvalue_free(struct pyvalue *value)
{
    if (!value) {
        return;
    }
    VEC_EACH(item, &value->items) {
        pyvalue_free(*item);
    }
    free(value->items.items);
    map_done(&value->index);
    free(value->text);
    free(value->key);
    free(value);
}

void pyvalue_append(struct pyvalue *list, struct pyvalue *item)
{
    VEC_PUSH(&list->items, item);
}

void pyvalue_set(struct pyvalue *dict, const char *key, struct pyvalue *item)
{
    item->key = xstrdup(key);
    struct pyvalue *place = map_get(&dict->index, key);
    if (place) {
        struct pyvalue replaced = *place;
        *place = *item;
        *item = replaced;
        pyvalue_free(item);
    } else {
        map_put(&dict->index, key, item);
        pyvalue_append(dict, item);
    }
}

const struct pyvalue *pyvalue_get(const struct pyvalue *dict, const char *key)
{
    return dict ? map_get(&dict->index, key) : NULL;
}

const char *pyvalue_get_str(const struct pyvalue *dict, const char *key)
{
    const struct pyvalue *item = pyvalue_get(dict, key);
    return item && item->kind == PY_STR ? item->text : NULL;
}

bool pyvalue_has_str(const struct pyvalue *list, const char *text)
{
    for (size_t i = 0; list && list->kind == PY_LIST && i < list->items.len; i++) {
        const struct pyvalue *item = list->items.items[i];
        if (item->kind == PY_STR && str_eq(item->text, text)) {
            return true;
        }
    }
    return false;
}

bool pyvalue_is_true(const struct pyvalue *value)
{
    switch (value ? value->kind : PY_NONE) {
    case PY_BOOL:
        return value->truth;
    case PY_INT:
        return !str_eq(value->text, "0");
    case PY_FLOAT:
        return value->real != 0;
    case PY_STR:
        return !str_empty(value->text);
    case PY_LIST:
    case PY_DICT:
        return value->items.len > 0;
    case PY_NONE:
        break;
    }
    return false;
}

static int compare_keys(const void *a, const void *b)
{
    return pytext_compare((*(struct pyvalue *const *)a)->key, (*(struct pyvalue *const *)b)->key);
}

const struct pyvalue **pyvalue_sorted(const struct pyvalue *dict)
{
    const struct pyvalue **sorted = xcalloc(dict->items.len + 1, sizeof(*sorted));
    for (size_t i = 0; i < dict->items.len; i++) {
        sorted[i] = dict->items.items[i];
    }
    qsort(sorted, dict->items.len, sizeof(*sorted), compare_keys);
    return sorted;
}
