#include "cli/show_parameters.h"

#include "base/log.h"
#include "base/map.h"
#include "base/str.h"
#include "base/utf8.h"

enum { MAX_COLUMNS = 12, VALUE_MAX_CHARACTERS = 24, NAMES_TOLD = 5 };

struct parameter {
    const char *name;
    const char *first_value;
    size_t number; /* in the order first met */
    size_t jobs;
    bool varies;
};

struct survey {
    struct map by_name; /* owns the parameters */
    VEC(struct parameter *) all;
};

static void survey_done(struct survey *survey)
{
    map_done_with(&survey->by_name, free);
    free(survey->all.items);
}

static void survey_row(struct survey *survey, json_t *row)
{
    const char *name;
    const json_t *value;
    json_object_foreach(row, name, value) {
        struct parameter *parameter = map_get(&survey->by_name, name);
        if (!parameter) {
            parameter = xmalloc(sizeof(*parameter));
            *parameter =
                (struct parameter){name, json_string_value(value), .number = survey->all.len};
            map_put(&survey->by_name, name, parameter);
            VEC_PUSH(&survey->all, parameter);
        }
        parameter->jobs++;
        parameter->varies |= !str_eq(parameter->first_value, json_string_value(value));
    }
}

static int most_telling_first(const void *left, const void *right)
{
    const struct parameter *a = *(struct parameter *const *)left;
    const struct parameter *b = *(struct parameter *const *)right;
    if (a->varies != b->varies) {
        return b->varies - a->varies;
    }
    return a->jobs != b->jobs ? (a->jobs < b->jobs ? 1 : -1) : (a->number > b->number ? 1 : -1);
}

/* A long value is most often a path, and paths differ at their ends. */
static void add_value(struct table *table, const char *value)
{
    size_t count = utf8_count(value);
    size_t cut = count > VALUE_MAX_CHARACTERS ? count - VALUE_MAX_CHARACTERS + 3 : 0;
    SCOPED(freep) char *text = xasprintf("%s%s", cut ? "..." : "", value + utf8_prefix(value, cut));
    table_add(table, COLOUR_NONE, *text ? text : "''");
}

static void add_column(struct table *table, const json_t *rows, const char *name)
{
    table_add_column(table, name, false);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const char *value = json_get_str(json_array_get(rows, i), name);
        if (value) {
            add_value(table, value);
        } else {
            table_add(table, COLOUR_DIM, "-");
        }
    }
}

void show_parameters_add(struct table *table, const json_t *rows, int room, struct strv *left_out)
{
    SCOPED(survey_done) struct survey survey = {0};
    for (size_t i = 0; i < json_array_size(rows); i++) {
        survey_row(&survey, json_array_get(rows, i));
    }
    VEC_SORT(&survey.all, most_telling_first);
    int tried = 0;
    VEC_EACH(item, &survey.all) {
        const struct parameter *parameter = *item;
        if (!parameter->varies && parameter->jobs == json_array_size(rows)) {
            continue;
        }
        if (++tried <= MAX_COLUMNS) {
            add_column(table, rows, parameter->name);
        }
        if (tried > MAX_COLUMNS || !table_keep_if_fits(table, room)) {
            strv_add(left_out, parameter->name);
        }
    }
}

void show_parameters_tell_left_out(const struct strv *left_out, const char *advice)
{
    SCOPED(buf_done) struct buf names = {0};
    for (size_t i = 0; i < MIN(left_out->len, NAMES_TOLD); i++) {
        SCOPED(freep) char *name = utf8_printable(left_out->items[i]);
        buf_printf(&names, "%s%s", i > 0 ? ", " : "", name);
    }
    if (left_out->len > NAMES_TOLD) {
        buf_printf(&names, " and %zu more", left_out->len - NAMES_TOLD);
    }
    if (left_out->len > 0) {
        log_info("no room for %s; %s", names.data, advice);
    }
}
