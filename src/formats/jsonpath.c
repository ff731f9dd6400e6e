#include "formats/jsonpath.h"

#include <inttypes.h>
#include <string.h>

#include "base/str.h"
#include "base/vec.h"

enum { PATH_MAX_BYTES = 1024 };

struct step {
    struct strv names;
    VEC(int64_t) indices;
    int64_t from; /* a step with neither of those is this slice */
    int64_t to;
};

struct jsonpath {
    VEC(struct step) steps;
};

void jsonpath_free(struct jsonpath *path)
{
    if (path) {
        VEC_EACH(step, &path->steps) {
            strv_done(&step->names);
            free(step->indices.items);
        }
        free(path->steps.items);
        free(path);
    }
}

static bool take(const char **at, char c)
{
    *at += strspn(*at, " ");
    bool is_there = **at == c;
    *at += is_there;
    return is_there;
}

static bool take_number(const char **at, int64_t *number)
{
    *at += strspn(*at, " ");
    SCOPED(freep) char *digits = xstrndup(*at, strspn(*at, "-0123456789"));
    bool is_there = str_to_int(digits, -INT32_MAX, INT32_MAX, number);
    *at += is_there ? strlen(digits) : 0;
    return is_there;
}

static bool take_quoted(const char **at, struct strv *names)
{
    *at += strspn(*at, " ");
    const char *end = **at == '\'' || **at == '"' ? strchr(*at + 1, **at) : NULL;
    if (end) {
        strv_add_owned(names, xstrndup(*at + 1, (size_t)(end - *at - 1)));
        *at = end + 1;
    }
    return end != NULL;
}

/* What follows an opening bracket. */
static bool take_subscript(const char **at, struct step *step)
{
    if (take_quoted(at, &step->names)) {
        while (take(at, ',')) {
            if (!take_quoted(at, &step->names)) {
                return false;
            }
        }
        return true;
    }
    if (take(at, '*')) {
        return true;
    }
    bool has_number = take_number(at, &step->from);
    if (take(at, ':')) {
        take_number(at, &step->to);
        return true;
    }
    for (; has_number; has_number = take_number(at, &step->from)) {
        VEC_PUSH(&step->indices, step->from);
        if (!take(at, ',')) {
            return true;
        }
    }
    return false;
}

static bool take_step(const char **at, bool needs_dot, struct step *step)
{
    if (take(at, '[')) {
        return take_subscript(at, step) && take(at, ']');
    }
    if (!take(at, '.') && needs_dot) {
        return false;
    }
    if (take(at, '*')) {
        return true;
    }
    size_t len = strcspn(*at, ".[");
    strv_add_owned(&step->names, xstrndup(*at, len));
    *at += len;
    return len > 0;
}

bool jsonpath_parse(const char *text, struct jsonpath **ret_path, struct error *err)
{
    if (strlen(text) > PATH_MAX_BYTES) {
        return error_set(err, ERROR_INVALID, "a path may have at most %d bytes", PATH_MAX_BYTES);
    }
    SCOPED(jsonpath_freep) struct jsonpath *path = xcalloc(1, sizeof(*path));
    for (const char *at = text + (*text == '$'); *at;) {
        const char *start = at;
        VEC_PUSH(&path->steps, (struct step){.to = INT64_MAX});
        if (!take_step(&at, start > text, &path->steps.items[path->steps.len - 1])) {
            return error_set(err, ERROR_INVALID,
                             "the path %s is wrong from %s on; use steps such as .name, ['a','b'], "
                             "[0,-1] and [1:]",
                             text, start);
        }
    }
    *ret_path = TAKE(path);
    return true;
}

static json_t *named_item(const json_t *list, const char *name)
{
    size_t i;
    json_t *item;
    json_array_foreach(list, i, item) {
        const char *key;
        json_t *member;
        json_object_foreach(item, key, member) {
            if (str_ends(key, "Name") && str_eq(json_string_value(member), name)) {
                return item;
            }
        }
    }
    return NULL;
}

static json_t *pick_names(const struct step *step, const json_t *value, struct error *err)
{
    SCOPED_JSON json_t *kept = json_object();
    VEC_EACH(name, &step->names) {
        json_t *member = json_object_get(value, *name) ?: named_item(value, *name);
        if (!member) {
            error_set(err, ERROR_NOT_FOUND, "there is no '%s'", *name);
            return NULL;
        }
        if (step->names.len == 1) {
            return json_incref(member);
        }
        json_object_set(kept, *name, member);
    }
    return TAKE(kept);
}

static json_t *pick_items(const struct step *step, json_t *value, struct error *err)
{
    int64_t len = (int64_t)json_array_size(value);
    SCOPED_JSON json_t *kept = json_array();
    VEC_EACH(index, &step->indices) {
        if (*index >= len || *index < -len) {
            error_set(err, ERROR_NOT_FOUND, "there is no item %" PRId64 " among %" PRId64, *index,
                      len);
            return NULL;
        }
        json_array_append(kept, json_array_get(value, (size_t)((*index + len) % len)));
    }
    return step->indices.len == 1 ? json_incref(json_array_get(kept, 0)) : TAKE(kept);
}

static json_t *pick_slice(const struct step *step, json_t *value)
{
    int64_t len = (int64_t)json_array_size(value);
    int64_t to = step->to < 0 ? step->to + len : MIN(step->to, len);
    json_t *kept = json_array();
    for (int64_t i = step->from < 0 ? MAX(step->from + len, 0) : step->from; i < to; i++) {
        json_array_append(kept, json_array_get(value, (size_t)i));
    }
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at)) {
        json_array_append(kept, json_object_iter_value(at));
    }
    return kept;
}

static json_t *select_from(const struct jsonpath *path, size_t first, json_t *value,
                           struct error *err)
{
    if (first == path->steps.len) {
        return json_incref(value);
    }
    const struct step *step = &path->steps.items[first];
    if (!json_is_array(value) && !json_is_object(value)) {
        error_set(err, ERROR_NOT_FOUND, "step %zu of the path meets no list or object", first + 1);
        return NULL;
    }
    SCOPED_JSON json_t *picked = step->names.len > 0     ? pick_names(step, value, err)
                                 : step->indices.len > 0 ? pick_items(step, value, err)
                                                         : pick_slice(step, value);
    if (!picked || step->names.len > 0 || step->indices.len == 1) {
        return picked ? select_from(path, first + 1, picked, err) : NULL;
    }
    for (size_t i = 0; i < json_array_size(picked); i++) {
        json_t *item = select_from(path, first + 1, json_array_get(picked, i), err);
        if (!item) {
            return NULL;
        }
        json_array_set_new(picked, i, item);
    }
    return TAKE(picked);
}

bool jsonpath_select(const struct jsonpath *path, json_t *value, json_t **ret_picked,
                     struct error *err)
{
    *ret_picked = select_from(path, 0, value, err);
    return *ret_picked != NULL;
}

bool jsonpath_get(const char *text, json_t *value, json_t **ret_picked, struct error *err)
{
    SCOPED(jsonpath_freep) struct jsonpath *path = NULL;
    return jsonpath_parse(text, &path, err) && jsonpath_select(path, value, ret_picked, err);
}
