#include <inttypes.h>

#include "backend/backends.h"
#include "base/clock.h"
#include "base/str.h"
#include "base/units.h"
#include "base/uri.h"
#include "base/utf8.h"
#include "cli/commands.h"
#include "cli/printer.h"
#include "cli/show_diagnosis.h"
#include "cli/show_stall.h"
#include "cli/show_trials.h"
#include "cli/target.h"
#include "cli/terminal.h"
#include "job/record/own_store.h"
#include "job/status/describe.h"
#include "job/status/describe_kind.h"
#include "job/status/job_labels.h"
#include "job/status/rule_status.h"
#include "spec/request.h"

PRINTF_LIKE(2, 3) static void field(const char *label, const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    printf("%s%-13s%s", terminal_colour(stdout, COLOUR_DIM), label,
           terminal_colour(stdout, COLOUR_NONE));
    vprintf(fmt, args);
    putchar('\n');
    va_end(args);
}

/* A field for each member of an object of strings. */
static void print_pairs(const char *label, const json_t *pairs)
{
    const char *name;
    const json_t *value;
    json_object_foreach((json_t *)pairs, name, value) {
        SCOPED(freep) char *pair = xasprintf("%s=%s", name, json_string_value(value));
        SCOPED(freep) char *printable = utf8_printable(pair);
        field(TAKE_AND_SET(label, ""), "%s", printable);
    }
}

static void print_status(const struct job *job, int64_t now_ms)
{
    const struct state *state = &job->state;
    const char *status = state_status_name(state->status);
    const struct transition *current = state_current(state);
    bool detailed = !str_eq(status, current->status) ||
                    str_starts(current->message, RULE_STATUS_STOPPED_BY) ||
                    str_eq(current->message, DESCRIBE_CUT) ||
                    (job->spec->kind->is_controller && state->status == JOB_COMPLETED);
    field("Name", "%s", job->spec->name);
    if (job->spec->kind != &job_kind_training) {
        field("Kind", "%s", job->spec->kind->name);
    }
    if (job->spec->parent) {
        field("Trial of", "%s", job->spec->parent);
    }
    field("Status", "%s%s%s%s%s", terminal_colour(stdout, terminal_status_colour(state->status)),
          status, terminal_colour(stdout, COLOUR_NONE), detailed ? ": " : "",
          detailed ? current->message : "");
    if (state->failure_reason) {
        field("Reason", "%s", state->failure_reason);
    }
    const char *notice = json_get_str(json_object_get(state->fields, FIELD_NOTICE), "Summary");
    if (notice) {
        field("Notice", "%s", notice);
    }
    field("Started", "%s", units_date(state->created_ms).text);
    field("Time", "%s", units_time(describe_duration_ms(job, now_ms)).text);
    if (!job->spec->kind->is_controller) {
        field("Attempt", "%d", state->attempt);
    }
}

static void print_hosts(const struct spec *spec)
{
    const char *label = "Hosts";
    VEC_EACH(group, &spec->groups) {
        SCOPED(freep) char *hosts = describe_hosts(spec, group->first, group->count);
        if (spec->has_groups) {
            field(TAKE_AND_SET(label, ""), "%s: %s (%s)", group->name, hosts, group->instance_type);
        } else if (group->count > 1) {
            field(label, "%s", hosts);
        }
    }
}

static void print_git(const json_t *git)
{
    const char *commit = json_get_str(git, "Commit");
    SCOPED(freep) char *branch = utf8_printable(json_get_str(git, "Branch") ?: "");
    if (commit) {
        field("Git", "%.12s%s%s, %s", commit, *branch ? " on " : "", branch,
              json_get_bool(git, "Dirty") ? "dirty (with changes that were not committed)"
                                          : "clean");
    }
}

static void print_packages(const json_t *packages, bool is_default, bool all)
{
    static const char *const frameworks[] = {
        "torch",     "tensorflow",        "jax",       "keras",      "transformers",
        "lightning", "pytorch-lightning", "deepspeed", "accelerate", "xgboost",
        "lightgbm",  "scikit-learn",      "numpy"};
    SCOPED(buf_done) struct buf line = {0};
    buf_printf(&line, "%zu%s", json_object_size(packages),
               is_default ? " in the Python on PATH" : "");
    const char *separator = ", with ";
    for (size_t i = 0; !all && i < ARRAY_LEN(frameworks); i++) {
        const char *version = json_get_str(packages, frameworks[i]);
        if (version) {
            buf_printf(&line, "%s%s %s", TAKE_AND_SET(separator, ", "), frameworks[i], version);
        }
    }
    SCOPED(freep) char *summary = utf8_printable(line.data);
    field("Packages", "%s%s", summary,
          all || json_object_size(packages) == 0 ? "" : " (--packages lists all)");
    SCOPED(strv_done) struct strv pins = {0};
    const char *name;
    const json_t *version;
    json_object_foreach(all ? (json_t *)packages : NULL, name, version) {
        SCOPED(freep) char *pin = xasprintf("%s==%s", name, json_string_value(version) ?: "");
        strv_add_owned(&pins, utf8_printable(pin));
    }
    strv_sort(&pins);
    VEC_EACH(pin, &pins) {
        field("", "%s", *pin);
    }
}

static void print_python(const json_t *python, bool all_packages)
{
    if (json_is_object(python)) {
        SCOPED(freep)
        char *line = xasprintf("%s at %s", json_get_str(python, "Version") ?: "",
                               json_get_str(python, "Path") ?: "");
        SCOPED(freep) char *printable = utf8_printable(line);
        bool is_default = json_get_bool(python, "OnlyDefault");
        field("Python", "%s%s", is_default ? "chosen by the command; the first on PATH was " : "",
              printable);
        print_packages(json_object_get(python, "Packages"), is_default, all_packages);
    } else if (all_packages) {
        field("Packages", "none are recorded for this job");
    }
}

static void print_script(const struct spec *spec, const json_t *ours, const json_t *labels,
                         bool all_packages)
{
    SCOPED(freep) char *command = describe_command(spec);
    field("Runs", "%s", command);
    if (spec->source_dir) {
        field("Source", "%s", spec->source_dir);
    }
    print_git(json_object_get(ours, "Git"));
    print_python(json_object_get(ours, "Python"), all_packages);
    print_pairs("Parameters", json_object_get(labels, "Parameters"));
    print_pairs("Tags", json_object_get(labels, "Tags"));
    const char *label = "Inputs";
    VEC_EACH(channel, &spec->channels) {
        field(TAKE_AND_SET(label, ""), "%s=%s", channel->name, uri_display(channel->uri));
    }
}

static void print_mirror(const json_t *mirror, int64_t now_ms)
{
    int64_t commit_ms = json_get_ms(mirror, "LastCommitTime");
    int64_t lag_ms = json_get_ms(mirror, "LagSeconds");
    if (json_get_str(mirror, "Folder")) {
        field("", "of the folder %s", json_get_str(mirror, "Folder"));
    }
    if (json_get_int(mirror, "SafeSave", 0) > 0) {
        field("", "the last safe save is %jd, made %s ago",
              (intmax_t)json_get_int(mirror, "SafeSave", 0),
              units_time(MAX(now_ms - json_get_ms(mirror, "SafeSaveTime"), 0)).text);
    }
    if (json_get_bool(mirror, "NaN")) {
        field("", "NaN: the job's last loss or save is not finite; 'spotter resume' goes on from a "
                  "safe one");
    }
    if (commit_ms > 0) {
        field("", "last stored %s ago", units_time(now_ms - commit_ms).text);
    } else {
        field("", "this job has stored no save");
    }
    if (lag_ms > 0) {
        field("", "%s behind, with %s to send", units_time(lag_ms).text,
              units_size(json_get_int(mirror, "PendingBytes", 0)).text);
    }
    if (json_get_str(mirror, "LastError")) {
        field("", "error: %s", json_get_str(mirror, "LastError"));
    }
}

static void print_store(const struct spec *spec)
{
    SCOPED(strv_done) struct strv env = {0};
    own_store_environment(spec, &env);
    SCOPED(freep)
    char *name =
        json_object_get(spec->settings, SETTING_STORE_VARIABLES) ? own_store_name(&env) : NULL;
    if (name) {
        SCOPED(freep) char *printable = utf8_printable(name);
        field("S3 store", "%s", printable);
    }
}

static void print_results(const struct job *job, const json_t *answer, int64_t now_ms)
{
    field("Checkpoints", "%s", uri_display(job->spec->checkpoints.uri));
    print_mirror(request_get(answer, "Spotter.Mirror"), now_ms);
    field("TensorBoard", "%s", uri_display(job->spec->tensorboard.uri));
    if (job->spec->tensors.uri) {
        field("Tensors", "%s", uri_display(job->spec->tensors.uri));
    }
    const char *model = uri_display(request_get_str(answer, "ModelArtifacts.S3ModelArtifacts"));
    bool has_model = job_has_model(job);
    if (!has_model && job->state.status == JOB_COMPLETED) {
        field("Model", "none: the script left nothing in " SPEC_BASE_DIR "/model");
    } else {
        field("Model", "%s%s", model, has_model ? "" : " (not stored)");
    }
}

static void print_outputs(const struct spec *spec, const json_t *answer)
{
    const char *label = "Outputs";
    VEC_EACH(output, &spec->outputs) {
        SCOPED(freep) char *name = utf8_printable(output->name);
        field(TAKE_AND_SET(label, ""), "%s=%s", name, uri_display(output->uri));
    }
    if (json_get_str(answer, "ExitMessage")) {
        SCOPED(freep) char *whole = xstrdup(json_get_str(answer, "ExitMessage"));
        SCOPED(freep) char *message = utf8_printable(str_trim(whole));
        field("Message", "%s", message);
    }
}

static void print_places(const struct job *job, const json_t *answer, int64_t now_ms)
{
    print_store(job->spec);
    if (job->spec->kind->request_file) {
        print_outputs(job->spec, answer);
    } else {
        print_results(job, answer, now_ms);
    }
    field("Folder", "%s", request_get_str(answer, "Spotter.Folder"));
    SCOPED(freep) char *id = describe_cluster_id(job);
    if (id) {
        field(backend_of(job->spec)->id_label, "%s", id);
    }
}

static void print_rules(const json_t *statuses, const char *label)
{
    size_t i;
    const json_t *status;
    json_array_foreach(statuses, i, status) {
        const char *details = json_get_str(status, "StatusDetails");
        SCOPED(freep)
        char *line = xasprintf("%s: %s%s%s", json_get_str(status, "RuleConfigurationName"),
                               json_get_str(status, "RuleEvaluationStatus"), details ? ": " : "",
                               details ?: "");
        SCOPED(freep) char *printable = utf8_printable(line);
        field(TAKE_AND_SET(label, ""), "%s", printable);
    }
}

static void print_history(const struct job *job)
{
    const struct state *state = &job->state;
    const char *label = "History";
    VEC_EACH(transition, &state->transitions) {
        bool retried = str_eq(transition->status, "Restarting");
        field(TAKE_AND_SET(label, ""), "%s  %s%s%s", units_date(transition->start_ms).text,
              describe_phase(job->spec, transition), retried ? ": " : "",
              retried ? transition->message : "");
    }
}

static int describe_search(const struct job *job, json_t *answer, const json_t *labels, bool json)
{
    SCOPED(trial_list_done) struct trial_list list = {0};
    struct error err;
    if (!trial_list_read(&list, job, &err)) {
        return cli_fail(&err);
    }
    if (json) {
        json_t *trials = json_array();
        VEC_EACH(trial, &list.trials.all) {
            json_array_append_new(trials, trial_list_summary(trial, &list.tuning, job->spec->name));
        }
        request_set(answer, "Spotter.Trials", trials);
        printer_json(json_incref(answer));
        return EXIT_SUCCESS;
    }
    print_status(job, clock_wall_ms());
    print_script(job->spec, json_object_get(answer, "Spotter"), labels, false);
    field("Search", "%s, for the %s %s, with the seed %" PRIu64,
          request_get_str(answer, TUNING_CONFIG ".Strategy"),
          list.tuning.stop.sign < 0 ? "highest" : "lowest", list.tuning.definitions.items->metric,
          list.tuning.seed);
    const struct trial *best = trials_best(&list.trials, list.tuning.stop.sign);
    if (best) {
        SCOPED(freep) char *values = trial_list_values(best);
        field("Best trial", "%s, with %s", best->name, values);
    }
    putchar('\n');
    show_trials(&list, SIZE_MAX);
    return EXIT_SUCCESS;
}

int cmd_describe(int argc, char **argv)
{
    bool json = false;
    bool show_secrets = false;
    bool packages = false;
    const struct cli_option options[] = {
        {"json", .help = "print the answer to its kind's Describe call, plus \"Spotter\"",
         .flag = &json},
        {"packages", .help = "list every Python package that the job had", .flag = &packages},
        {"show-secrets", .help = "do not mask the job's parameters, variables and arguments",
         .flag = &show_secrets},
        {0},
    };
    const struct cli_syntax syntax = {
        .command = "describe",
        .about = "Shows a job's status, what it runs, and how safe its checkpoints are.",
        .examples = "spotter describe baseline\n"
                    "spotter describe --json baseline | jq .Spotter.Mirror",
        .options = options,
    };
    SCOPED(target_done) struct target target = {0};
    int exit_code;
    if (!target_parse(&target, &syntax, argc, argv, &exit_code)) {
        return exit_code;
    }
    SCOPED_JSON json_t *tags = NULL;
    struct error err;
    if (!db_read_tags(target.db, target.job.id, &tags, &err)) {
        return cli_fail(&err);
    }
    SCOPED_JSON json_t *labels = job_labels(target.job.spec, tags, !show_secrets);
    if (!show_secrets) {
        describe_hide_secrets(&target.job);
    }
    int64_t now_ms = clock_wall_ms();
    SCOPED_JSON json_t *answer = describe_kind(&target.job, now_ms);
    if (target.job.spec->kind->is_controller) {
        return describe_search(&target.job, answer, labels, json);
    }
    if (json) {
        printer_json(TAKE(answer));
        return EXIT_SUCCESS;
    }
    print_status(&target.job, now_ms);
    print_hosts(target.job.spec);
    print_script(target.job.spec, json_object_get(answer, "Spotter"), labels, packages);
    print_places(&target.job, answer, now_ms);
    print_rules(json_object_get(answer, "DebugRuleEvaluationStatuses"), "Rules");
    print_rules(json_object_get(answer, "ProfilerRuleEvaluationStatuses"), "Profiler");
    print_history(&target.job);
    show_diagnosis(json_object_get(target.job.state.fields, FIELD_DIAGNOSIS));
    show_diagnosis(json_object_get(target.job.state.fields, FIELD_NOTICE));
    SCOPED_JSON json_t *stall = describe_stall(&target.job.state, clock_wall_ms());
    show_stall(stall);
    return EXIT_SUCCESS;
}
