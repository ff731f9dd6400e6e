#include "spec/schema.h"

#include <inttypes.h>

#include "base/mem.h"
#include "base/str.h"
#include "base/utf8.h"

static bool check_range(const struct field *field, int64_t count, const char *unit,
                        const char *path, struct error *err)
{
    if (count >= field->min && count <= field->max) {
        return true;
    }
    return error_set(err, ERROR_INVALID,
                     "%s must be from %" PRId64 " to %" PRId64 "%s, not %" PRId64, path, field->min,
                     field->max, unit, count);
}

static bool check_text(const struct field *field, const char *text, const char *path,
                       struct error *err)
{
    SCOPED(strv_done) struct strv choices = {0};
    strv_split(&choices, field->choices ?: "", " ");
    if (choices.len > 0 && !strv_has(&choices, text)) {
        SCOPED(freep) char *list = strv_join(&choices, ", ");
        return error_set(err, ERROR_INVALID, "%s cannot be '%s'; use one of %s", path, text, list);
    }
    return check_range(field, (int64_t)utf8_count(text), " characters", path, err) &&
           (!field->check || field->check(text, err) || error_wrap(err, "%s", path));
}

static char *member_path(const char *path, const char *name)
{
    return xasprintf("%s%s%s", path, *path ? "." : "", name);
}

static bool refuse_key(const struct field *members, const char *key, const char *path,
                       struct error *err)
{
    SCOPED(strv_done) struct strv names = {0};
    for (; members->name; members++) {
        strv_add(&names, members->name);
    }
    const char *closest = str_closest(key, (const char *const *)names.items);
    error_set(err, ERROR_INVALID, "unknown key %s", path);
    return closest ? error_hint(err, "did you mean %s?", closest)
                   : error_hint(err, "the request has no such field");
}

static bool check_members(const struct field *members, const json_t *object, const char *path,
                          struct error *err)
{
    const char *key;
    const json_t *value;
    json_object_foreach((json_t *)object, key, value) {
        const struct field *member = members;
        while (member->name && !str_eq(member->name, key)) {
            member++;
        }
        SCOPED(freep) char *inner = member_path(path, key);
        if (member->name ? !schema_check(member, value, inner, err)
                         : !refuse_key(members, key, inner, err)) {
            return false;
        }
    }
    for (; members->name; members++) {
        if (members->required && !json_object_get(object, members->name)) {
            return error_set(err, ERROR_INVALID, "%s lacks %s", *path ? path : "the request",
                             members->name);
        }
    }
    return true;
}

static bool check_list(const struct field *field, const json_t *list, const char *path,
                       struct error *err)
{
    bool ok = check_range(field, (int64_t)json_array_size(list), " items", path, err);
    for (size_t i = 0; ok && i < json_array_size(list); i++) {
        SCOPED(freep) char *inner = xasprintf("%s[%zu]", path, i);
        ok = schema_check(field->item, json_array_get(list, i), inner, err);
    }
    return ok;
}

static bool check_map(const struct field *field, const json_t *map, const char *path,
                      struct error *err)
{
    SCOPED(freep) char *key_path = xasprintf("a name in %s", path);
    const char *key;
    const json_t *value;
    json_object_foreach((json_t *)map, key, value) {
        SCOPED(freep) char *inner = member_path(path, key);
        if (!check_text(field->key, key, key_path, err) ||
            !schema_check(field->item, value, inner, err)) {
            return false;
        }
    }
    return check_range(field, (int64_t)json_object_size(map), " entries", path, err);
}

static bool expect(bool matches, const char *what, const char *path, struct error *err)
{
    return matches ||
           error_set(err, ERROR_INVALID, "%s must be %s", *path ? path : "the request", what);
}

bool schema_check(const struct field *field, const json_t *value, const char *path,
                  struct error *err)
{
    switch (field->type) {
    case FIELD_ECHOED:
        return expect(json_is_object(value), "an object", path, err);
    case FIELD_REFUSED:
        return error_set(err, ERROR_INVALID, "%s is not supported; remove it", path);
    case FIELD_BOOL:
        return expect(json_is_boolean(value), "true or false", path, err);
    case FIELD_INT:
        return expect(json_is_integer(value), "a whole number, without quotes", path, err) &&
               check_range(field, json_integer_value(value), "", path, err);
    case FIELD_NUMBER:
        return expect(json_is_number(value), "a number, without quotes", path, err);
    case FIELD_TEXT:
        return expect(json_is_string(value), "a string, in quotes", path, err) &&
               check_text(field, json_string_value(value), path, err);
    case FIELD_OBJECT:
        return expect(json_is_object(value), "an object", path, err) &&
               check_members(field->members, value, path, err);
    case FIELD_LIST:
        return expect(json_is_array(value), "a list", path, err) &&
               check_list(field, value, path, err);
    case FIELD_MAP:
        return expect(json_is_object(value), "an object", path, err) &&
               check_map(field, value, path, err);
    }
    return true;
}
