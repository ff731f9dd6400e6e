/* Python's values: any text, read as json.loads would, and printed again in each way. */
#include "contract/arguments.h"
#include "contract/pytext.h"
#include "fuzz.h"

static json_t *as_jansson_reads(const char *text)
{
    return json_loads(text, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
}

static size_t count_openers(const char *text)
{
    size_t count = 0;
    for (; (text = strpbrk(text, "[{")); text++) {
        count++;
    }
    return count;
}

/* Escaped bytes side by side may join into a character, so a text with those can change. */
static void check_round_trip(const char *json)
{
    struct error err;
    SCOPED(pyvalue_freep) struct pyvalue *again = NULL;
    CHECK(utf8_count(json) == strlen(json) && fuzz_is_utf8(json));
    CHECK_OK(pyvalue_parse(json, &again, &err));
    SCOPED(freep) char *printed = pyvalue_to_json(again);
    if (!strstr(json, "\\udc")) {
        CHECK_SAME(printed, json);
    }
}

static void check_str(const struct pyvalue *value)
{
    SCOPED(pyvalue_freep) struct pyvalue *copy = pyvalue_copy(value);
    SCOPED(freep) char *text = pyvalue_to_str(copy);
    if (value->kind == PY_STR) {
        free(pytext_upper(text));
    } else {
        CHECK(fuzz_is_utf8(text) && !strchr(text, '\n'));
    }
}

static void check_arguments(const struct pyvalue *dict)
{
    struct error err;
    SCOPED(strv_done) struct strv argv = {0};
    if (arguments_add(&argv, dict, &err)) {
        CHECK(argv.len == 2 * dict->items.len);
        SCOPED(buf_done) struct buf line = {0};
        arguments_describe(&line, &argv);
    }
}

void fuzz_one(char *data, size_t len)
{
    (void)len;
    struct error err;
    SCOPED(pyvalue_freep) struct pyvalue *value = NULL;
    SCOPED_JSON json_t *expected = as_jansson_reads(data);
    if (!pyvalue_parse(data, &value, &err)) {
        CHECK(!expected || count_openers(data) > PYVALUE_MAX_DEPTH);
        return;
    }
    SCOPED(freep) char *json = pyvalue_to_json(value);
    if (expected) {
        SCOPED_JSON json_t *actual = as_jansson_reads(json);
        CHECK(json_equal(actual, expected));
    }
    check_round_trip(json);
    check_str(value);
    if (value->kind == PY_DICT) {
        check_arguments(value);
    }
}
