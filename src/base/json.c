#include "base/json.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "base/fs.h"
#include "base/mem.h"
#include "base/text.h"
#include "base/utf8.h"

const char *json_get_str(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

int64_t json_get_int(const json_t *object, const char *key, int64_t otherwise)
{
    const json_t *value = json_object_get(object, key);
    return json_is_integer(value) ? json_integer_value(value) : otherwise;
}

bool json_get_bool(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_true(value);
}

int64_t json_get_ms(const json_t *object, const char *key)
{
    return llround(json_number_value(json_object_get(object, key)) * 1000);
}

json_t *json_ensure_object(json_t *object, const char *key)
{
    if (!json_object_get(object, key)) {
        json_object_set_new(object, key, json_object());
    }
    return json_object_get(object, key);
}

json_t *json_text(const char *text)
{
    SCOPED(buf_done) struct buf repaired = {0};
    utf8_repair(&repaired, text, strlen(text));
    return mem_checked(json_string(buf_str(&repaired)));
}

void json_set_str(json_t *object, const char *key, const char *text)
{
    if (text) {
        json_object_set_new(object, key, json_text(text));
    } else {
        json_object_del(object, key);
    }
}

void json_set_int(json_t *object, const char *key, int64_t value)
{
    json_object_set_new(object, key, json_integer(value));
}

json_t *json_from_strings(char *const *items)
{
    json_t *array = json_array();
    for (; items && *items; items++) {
        json_array_append_new(array, json_text(*items));
    }
    return array;
}

void json_to_strings(const json_t *array, struct strv *out)
{
    for (size_t i = 0; i < json_array_size(array); i++) {
        strv_add(out, json_string_value(json_array_get(array, i)) ?: "");
    }
}

char *json_compact(const json_t *value)
{
    return mem_checked(json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY));
}

char *json_shortest(const json_t *value)
{
    for (int digits = DBL_DIG; digits < DBL_DECIMAL_DIG; digits++) {
        SCOPED(freep)
        char *text = mem_checked(json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY |
                                                       (size_t)JSON_REAL_PRECISION(digits)));
        SCOPED_JSON json_t *again = json_loads(text, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
        if (json_equal(value, again)) {
            return TAKE(text);
        }
    }
    return json_compact(value);
}

bool json_parse(const char *text, size_t len, json_t **ret_value, struct error *err)
{
    size_t bom = len >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    json_error_t why;
    json_t *value = json_loadb(text + bom, len - bom, JSON_REJECT_DUPLICATES, &why);
    if (!value) {
        if (text_check(text, len, err)) {
            error_set(err, ERROR_INVALID, "%s", why.text);
        }
        return error_wrap(err, "not valid JSON at line %d, column %d", why.line, why.column);
    }
    *ret_value = value;
    return true;
}

bool json_read(const char *path, size_t limit, json_t **ret_value, struct error *err)
{
    SCOPED(buf_done) struct buf text = {0};
    return fs_read(path, limit, &text, err) &&
           (json_parse(buf_str(&text), text.len, ret_value, err) || error_wrap(err, "%s", path));
}

bool json_write(const char *path, const json_t *value, unsigned mode, struct error *err)
{
    SCOPED(freep) char *text = json_compact(value);
    return fs_write(path, text, strlen(text), mode, err);
}

bool json_replace(const char *path, const json_t *value, unsigned mode, struct error *err)
{
    SCOPED(freep) char *text = json_compact(value);
    return fs_replace(path, text, strlen(text), mode, err);
}
