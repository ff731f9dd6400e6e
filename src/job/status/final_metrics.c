#include "job/status/final_metrics.h"

#include <fnmatch.h>
#include <string.h>

#include "base/str.h"
#include "base/utf8.h"
#include "db/metrics.h"
#include "job/status/last_metrics.h"

void final_metrics_done(struct final_metrics *finals)
{
    VEC_EACH(metric, &finals->all) {
        free(metric->name);
    }
    free(finals->all.items);
    *finals = (struct final_metrics){0};
}

bool final_metrics_from_state(struct final_metrics *finals, const struct state *state)
{
    const json_t *values = json_object_get(json_object_get(state->fields, FIELD_METRICS), "Values");
    size_t i;
    const json_t *item;
    json_array_foreach(values, i, item) {
        const json_t *value = json_object_get(item, "Value");
        const struct final_metric metric = {
            .name = xstrdup(json_get_str(item, "Name") ?: ""),
            .value = json_is_string(value) ? strtod(json_string_value(value), NULL)
                                           : json_number_value(value),
            .wall_ms = json_get_int(item, "WallMs", 0),
        };
        VEC_PUSH(&finals->all, metric);
    }
    return json_array_size(values) < LAST_METRICS_MAX;
}

static void note_point(size_t series, size_t host, const struct metric_point *point, void *arg)
{
    struct final_metrics *finals = arg;
    if (series == finals->all.len) {
        const struct final_metric first = {xstrdup(point->name), .source = point->source,
                                           .host = host, .has_steps = true};
        VEC_PUSH(&finals->all, first);
    }
    struct final_metric *metric = &finals->all.items[series];
    metric->value = point->value;
    metric->wall_ms = point->wall_ms;
    metric->has_steps &= point->step != METRIC_NO_STEP;
    metric->count++;
}

bool final_metrics_read(struct final_metrics *finals, const struct job *job, const char *host,
                        struct error *err)
{
    SCOPED(final_metrics_done) struct final_metrics found = {0};
    SCOPED(metrics_freep) struct metrics *metrics = metrics_open(job->dir, job->spec);
    for (bool more = true; more;) {
        if (!metrics_read(metrics, note_point, &found, &more, err)) {
            return false;
        }
    }
    VEC_EACH(metric, &found.all) {
        if (!host || str_eq(host, job->spec->hosts.items[metric->host])) {
            VEC_PUSH(&finals->all, TAKE_AND_SET(*metric, (struct final_metric){0}));
        }
    }
    return true;
}

bool final_metrics_matches(const char *name, const char *wanted)
{
    for (const char *end = name; end; end = strchr(end, '/') ? strchr(end, '/') + 1 : NULL) {
        if (str_eq(end, wanted) || fnmatch(wanted, end, FNM_CASEFOLD) == 0) {
            return true;
        }
    }
    return false;
}

const char *final_metrics_short_name(const char *name)
{
    const char *last = strrchr(name, '/');
    const char *before = last ? memrchr(name, '/', (size_t)(last - name)) : NULL;
    return before ? before + 1 : name;
}

/* As in the job's state, a metric with a definition counts before any other of its name. */
static bool is_preferred(const struct final_metric *metric, const struct final_metric *other)
{
    return metric->source != other->source ? metric->source < other->source
                                           : metric->wall_ms > other->wall_ms;
}

static bool find_by(const struct final_metrics *finals, const char *wanted,
                    bool (*matches)(const char *name, const char *wanted),
                    const struct final_metric **found, struct error *err)
{
    VEC_EACH(metric, &finals->all) {
        if (!matches(metric->name, wanted)) {
            continue;
        }
        if (*found && !str_eq(final_metrics_short_name(metric->name),
                              final_metrics_short_name((*found)->name))) {
            SCOPED(freep) char *one = utf8_printable(final_metrics_short_name((*found)->name));
            SCOPED(freep) char *other = utf8_printable(final_metrics_short_name(metric->name));
            return error_set(err, ERROR_INVALID, "'%s' may be '%s' or '%s'; name one of them",
                             wanted, one, other);
        }
        *found = !*found || is_preferred(metric, *found) ? metric : *found;
    }
    return true;
}

bool final_metrics_find(const struct final_metrics *finals, const char *wanted,
                        const struct final_metric **ret_metric, struct error *err)
{
    const struct final_metric *found = NULL;
    if (!find_by(finals, wanted, str_eq, &found, err) ||
        (!found && !find_by(finals, wanted, final_metrics_matches, &found, err))) {
        return false;
    }
    *ret_metric = found;
    return true;
}
