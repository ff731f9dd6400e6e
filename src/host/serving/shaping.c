#include "host/serving/shaping.h"

#include <string.h>

#include "base/mem.h"
#include "base/str.h"
#include "spec/request.h"

static bool read_filter(const json_t *request, const char *field, struct jsonpath **ret_path,
                        struct error *err)
{
    const char *text = request_get_str(request, field);
    return str_empty(text) || str_eq(text, "$") || jsonpath_parse(text, ret_path, err);
}

bool shaping_read(struct shaping *shaping, const json_t *request, struct error *err)
{
    const char *type = request_get_str(request, "TransformInput.ContentType") ?: "";
    const char *accept = request_get_str(request, "TransformOutput.Accept") ?: "json";
    shaping->joins = str_eq(request_get_str(request, "DataProcessing.JoinSource"), "Input");
    shaping->is_input_json = strstr(type, "json") != NULL;
    shaping->is_answer_json = strstr(accept, "json") != NULL;
    if (!read_filter(request, "DataProcessing.InputFilter", &shaping->input_filter, err) ||
        !read_filter(request, "DataProcessing.OutputFilter", &shaping->output_filter, err)) {
        return false;
    }
    const char *split = request_get_str(request, "TransformInput.SplitType") ?: "None";
    bool has_records = str_eq(split, "Line") ? shaping->is_input_json || strstr(type, "csv")
                                             : shaping->is_input_json && str_eq(split, "None");
    if ((shaping->input_filter || shaping_changes_answers(shaping)) && !has_records) {
        return error_set(err, ERROR_INVALID,
                         "DataProcessing needs a ContentType of CSV or JSON Lines with the "
                         "SplitType Line, or one of JSON with none");
    }
    return !shaping->joins || shaping->is_input_json == shaping->is_answer_json ||
           error_set(err, ERROR_INVALID,
                     "JoinSource needs answers in the form of the input; set Accept to %s", type);
}

void shaping_done(struct shaping *shaping)
{
    jsonpath_free(shaping->input_filter);
    jsonpath_free(shaping->output_filter);
}

bool shaping_changes_answers(const struct shaping *shaping)
{
    return shaping->joins || shaping->output_filter;
}

/* NULL if a quote is left open. */
static json_t *split_row(struct shaping_text row)
{
    while (row.len > 0 && (row.data[row.len - 1] == '\n' || row.data[row.len - 1] == '\r')) {
        row.len--;
    }
    SCOPED_JSON json_t *fields = json_array();
    bool is_quoted = false;
    for (size_t start = 0, i = 0; i <= row.len; i++) {
        if (i == row.len || (row.data[i] == ',' && !is_quoted)) {
            json_array_append_new(fields, json_stringn_nocheck(row.data + start, i - start));
            start = i + 1;
        } else if (row.data[i] == '"' && row.data[start] == '"') {
            is_quoted = !is_quoted;
        }
    }
    return is_quoted ? NULL : TAKE(fields);
}

static bool parse(struct shaping_text text, bool is_json, json_t **ret_value, struct error *err)
{
    json_error_t why;
    *ret_value = is_json ? json_loadb(text.data, text.len, JSON_DECODE_ANY | JSON_ALLOW_NUL, &why)
                         : split_row(text);
    return *ret_value ||
           (is_json ? error_set(err, ERROR_INVALID, "it cannot be read as JSON: %s", why.text)
                    : error_set(err, ERROR_INVALID,
                                "a quote is left open; a field may not have a line break in it"));
}

static void add_line(const json_t *value, bool is_json, struct buf *out)
{
    if (is_json) {
        SCOPED(freep) char *text = json_shortest(value);
        buf_add_str(out, text);
    } else if (json_is_string(value)) {
        buf_add(out, json_string_value(value), json_string_length(value));
    }
    for (size_t i = 0; !is_json && i < json_array_size(value); i++) {
        const json_t *field = json_array_get(value, i);
        buf_add_str(out, i > 0 ? "," : "");
        buf_add(out, json_string_value(field), json_string_length(field));
    }
    buf_add_char(out, '\n');
}

static bool add_filtered(const struct jsonpath *filter, json_t *value, bool is_json,
                         struct buf *out, struct error *err)
{
    SCOPED_JSON json_t *picked = NULL;
    if (filter && !jsonpath_select(filter, value, &picked, err)) {
        return false;
    }
    add_line(picked ?: value, is_json, out);
    return true;
}

bool shaping_add_input(const struct shaping *shaping, struct shaping_text record, struct buf *out,
                       struct error *err)
{
    SCOPED_JSON json_t *value = NULL;
    return parse(record, shaping->is_input_json, &value, err) &&
           (add_filtered(shaping->input_filter, value, shaping->is_input_json, out, err) ||
            error_wrap(err, "InputFilter"));
}

static json_t *join(json_t *input, json_t *answer, bool is_json)
{
    if (!is_json) {
        json_array_extend(input, answer);
        return json_incref(input);
    }
    json_t *joined =
        json_is_object(input) ? json_incref(input) : json_pack("{sO}", "SageMakerInput", input);
    json_object_set(joined, "SageMakerOutput", answer);
    return joined;
}

bool shaping_add_output(const struct shaping *shaping, struct shaping_text record,
                        struct shaping_text answer, struct buf *out, struct error *err)
{
    bool is_json = shaping->is_answer_json;
    SCOPED_JSON json_t *input = NULL;
    SCOPED_JSON json_t *value = NULL;
    if (shaping->joins && !parse(record, is_json, &input, err)) {
        return false;
    }
    if (!parse(answer, is_json, &value, err)) {
        return error_wrap(err, "the model's answer");
    }
    SCOPED_JSON json_t *joined = input ? join(input, value, is_json) : json_incref(value);
    return add_filtered(shaping->output_filter, joined, is_json, out, err) ||
           error_wrap(err, "OutputFilter");
}
