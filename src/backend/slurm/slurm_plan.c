#include "backend/slurm/slurm_plan.h"

#include <inttypes.h>
#include <string.h>

#include "base/str.h"

/* For fetching and storing, on top of the grace time. */
#define WARNING_MARGIN_MS (2 * MINUTE_MS)
#define LIMIT_MARGIN_MS (5 * MINUTE_MS)

int64_t slurm_parse_time(const char *text)
{
    static const int64_t units[] = {SECOND_MS, MINUTE_MS, HOUR_MS, DAY_MS};
    SCOPED(strv_done) struct strv fields = {0};
    strv_split(&fields, text, "-: \n");
    if (fields.len < 2 || fields.len > ARRAY_LEN(units)) {
        return NEVER_MS;
    }
    int64_t total_ms = 0;
    for (size_t i = 0; i < fields.len; i++) {
        int64_t count;
        if (!str_to_int(fields.items[fields.len - 1 - i], 0, INT32_MAX, &count)) {
            return NEVER_MS;
        }
        total_ms += count * units[i];
    }
    return total_ms;
}

const char *slurm_chosen_partitions(const struct strv *options, const char *otherwise)
{
    const char *chosen = otherwise;
    VEC_EACH(option, options) {
        if (str_eq(*option, "-p") || str_eq(*option, "--partition")) {
            chosen = option[1];
        } else {
            chosen = str_after(*option, "--partition=") ?: str_after(*option, "-p") ?: chosen;
        }
    }
    return chosen;
}

int64_t slurm_partition_limit(const char *listing, const char *chosen)
{
    SCOPED(strv_done) struct strv names = {0};
    SCOPED(strv_done) struct strv words = {0};
    strv_split(&names, chosen ?: "", ",");
    strv_split(&words, listing, " \n");
    int64_t limit_ms = NEVER_MS;
    for (size_t i = 0; i + 1 < words.len; i += 2) {
        char *name = words.items[i];
        bool is_default = str_ends(name, "*");
        name[strlen(name) - is_default] = '\0';
        if (names.len > 0 ? strv_has(&names, name) : is_default) {
            int64_t own_ms = slurm_parse_time(words.items[i + 1]);
            limit_ms = MIN(limit_ms, own_ms);
        }
    }
    return limit_ms;
}

int64_t slurm_time_limit(const struct spec *spec, int64_t time_left_ms, int64_t partition_ms)
{
    if (time_left_ms == NEVER_MS) {
        return partition_ms;
    }
    int64_t needed_ms = MAX(time_left_ms, 0) + spec->stop_grace_ms + LIMIT_MARGIN_MS;
    return MIN(needed_ms, partition_ms);
}

int64_t slurm_warning_ms(const struct spec *spec, int64_t limit_ms)
{
    return MIN(spec->stop_grace_ms + WARNING_MARGIN_MS, limit_ms / 4);
}

/* These would make another job than the one that Spotter watches. */
static bool check_allowed(const char *word, struct error *err)
{
    static const struct {
        const char *name;
        const char *letter;
        const char *fix;
    } ours[] = {
        {"--nodes", "-N", "use --hosts"},
        {"--ntasks", "-n", "use --procs-per-host, and --slurm cpus-per-task=N"},
        {"--ntasks-per-node", NULL, "use --procs-per-host, and --slurm cpus-per-task=N"},
        {"--output", "-o", "'spotter logs' has the output"},
        {"--error", "-e", "'spotter logs' has the output"},
        {"--export", NULL, "the job gets your environment; add to it with --env"},
        {"--clusters", "-M", "set SLURM_CLUSTERS"},
        {"--chdir", "-D", "leave it out"},
        {"--array", "-a", "submit one job for each"},
        {"--wait", "-W", "leave it out"},
        {"--wrap", NULL, "leave it out"},
        {"--test-only", NULL, "leave it out"},
    };
    SCOPED(freep) char *name = xstrndup(word, strcspn(word, "="));
    for (size_t i = 0; i < ARRAY_LEN(ours); i++) {
        if (str_eq(name, ours[i].name) || (ours[i].letter && str_starts(word, ours[i].letter))) {
            return error_set(err, ERROR_INVALID, "sbatch's %s cannot be passed; %s", ours[i].name,
                             ours[i].fix);
        }
    }
    return true;
}

/* "partition=gpu", "--partition=gpu", "--partition gpu", "-p gpu" and "-pgpu" all give one word,
 * so that no option can take one of ours for its value. */
bool slurm_add_option(json_t *words, const char *option, struct error *err)
{
    const char *name = option + strspn(option, "-");
    size_t len = strcspn(name, "= ");
    bool is_letter = name == option + 1;
    if (len == 0 || (!is_letter && len == 1)) {
        return error_set(err, ERROR_INVALID,
                         "'%s' is no option of sbatch; write one like partition=gpu", option);
    }
    const char *value = name + len + strspn(name + len, " ");
    SCOPED(freep)
    char *word = xasprintf("%s%.*s%s%s", is_letter ? "-" : "--", (int)len, name,
                           !is_letter && *value && *value != '=' ? "=" : "", value);
    json_array_append_new(words, json_string(word));
    return check_allowed(word, err);
}

void slurm_options_of(const struct spec *spec, struct strv *out)
{
    json_to_strings(json_object_get(spec->settings, SLURM_OPTIONS_SETTING), out);
}

void slurm_add_options(struct strv *argv, const struct spec *spec, const char *job_dir,
                       int64_t limit_ms)
{
    strv_addf(argv, "--job-name=%s", spec->name);
    strv_add(argv, "--requeue");
    if (limit_ms != NEVER_MS) {
        strv_addf(argv, "--time=%" PRId64, (limit_ms + MINUTE_MS - 1) / MINUTE_MS);
    }
    int gpus = spec->groups.items[0].gpus;
    bool own_gpus = false;
    SCOPED(strv_done) struct strv options = {0};
    slurm_options_of(spec, &options);
    VEC_EACH(option, &options) {
        own_gpus |= str_starts(*option, "--gpus") || str_starts(*option, "-G");
    }
    if (gpus > 0 && !own_gpus) {
        strv_addf(argv, "--gres=gpu:%d", gpus);
    }
    strv_extend(argv, options.items);
    strv_addf(argv, "--nodes=%zu", spec->hosts.len);
    strv_addf(argv, "--chdir=%s", job_dir);
    strv_extend(argv, (char *[]){"--ntasks-per-node=1", "--export=ALL", "--parsable",
                                 "--output=" SLURM_JOB_OUTPUT("%j"),
                                 "--error=" SLURM_JOB_OUTPUT("%j"), "--open-mode=truncate", NULL});
}

bool slurm_is_transient(const char *message)
{
    static const char *const signs[] = {
        "Unable to contact slurm controller",
        "timed out",
        "temporarily unavailable",
        "temporarily unable",
        "Zero Bytes were transmitted",
        "Communication connection failure",
        "in standby mode",
    };
    for (size_t i = 0; i < ARRAY_LEN(signs); i++) {
        if (strstr(message, signs[i])) {
            return true;
        }
    }
    return false;
}

enum slurm_notice slurm_find_notice(const char *output)
{
    const char *at = strstr(output, " CANCELLED AT ");
    if (!at) {
        return SLURM_NO_NOTICE;
    }
    /* From 24.11 on, a plain scancel also has a cause: "DUE to SIGNAL Terminated". */
    SCOPED(freep) char *line = xstrndup(at, strcspn(at, "\n"));
    return strstr(line, " DUE TO ") && !strstr(line, "SIGNAL") ? SLURM_NOTICE_TAKEN
                                                               : SLURM_NOTICE_CANCELLED;
}

enum stage { STAGE_QUEUED, STAGE_LIVE, STAGE_CLEANING, STAGE_TAKEN, STAGE_CANCELLED, STAGE_OVER };

static enum stage stage_of(const struct slurm_facts *facts)
{
    static const struct {
        const char *prefix;
        enum stage stage;
    } states[] = {
        {"PENDING", STAGE_QUEUED},       {"REQUEUE", STAGE_QUEUED},
        {"RESV_DEL_HOLD", STAGE_QUEUED}, {"SPECIAL_EXIT", STAGE_QUEUED},
        {"COMPLETING", STAGE_CLEANING},  {"TIMEOUT", STAGE_TAKEN},
        {"PREEMPTED", STAGE_TAKEN},      {"NODE_FAIL", STAGE_TAKEN},
        {"BOOT_FAIL", STAGE_TAKEN},      {"CANCELLED", STAGE_CANCELLED},
        {"COMPLETED", STAGE_OVER},       {"FAILED", STAGE_OVER},
        {"OUT_OF_MEMORY", STAGE_OVER},   {"DEADLINE", STAGE_OVER},
        {"EXPEDITING", STAGE_QUEUED},
    };
    enum stage stage = *facts->state ? STAGE_LIVE : STAGE_OVER;
    for (size_t i = 0; i < ARRAY_LEN(states); i++) {
        stage = str_starts(facts->state, states[i].prefix) ? states[i].stage : stage;
    }
    /* A job stays COMPLETING, whatever its fate, for as long as one of its nodes does not answer.
     */
    bool hidden = !*facts->state || (stage == STAGE_CLEANING && facts->started &&
                                     (facts->stuck || (facts->ended && facts->notice)));
    if (!hidden) {
        return stage;
    }
    if (facts->notice != SLURM_NO_NOTICE) {
        return facts->notice == SLURM_NOTICE_TAKEN ? STAGE_TAKEN : STAGE_CANCELLED;
    }
    /* What leaves the queue without ever running has been cancelled. */
    return facts->started || facts->has_output || facts->inherited ? STAGE_OVER : STAGE_CANCELLED;
}

enum slurm_verdict slurm_judge(const struct slurm_facts *facts)
{
    if (facts->overtaken) {
        return SLURM_OVERTAKEN;
    }
    if (facts->ended && !facts->signalled) {
        return SLURM_ENDED;
    }
    switch (facts->state ? stage_of(facts) : STAGE_LIVE) {
    case STAGE_QUEUED:
        return facts->started ? SLURM_PREEMPTED : SLURM_WAIT;
    case STAGE_LIVE:
    case STAGE_CLEANING:
        break;
    case STAGE_TAKEN:
        return facts->started ? SLURM_PREEMPTED : SLURM_SUBMIT;
    case STAGE_CANCELLED:
        return SLURM_CANCELLED;
    case STAGE_OVER:
        if (facts->started) {
            return facts->signalled ? SLURM_PREEMPTED : SLURM_ENDED;
        }
        return facts->inherited ? SLURM_SUBMIT : SLURM_NEVER_RAN;
    }
    return SLURM_WAIT;
}
