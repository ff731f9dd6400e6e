#include <string.h>
#include <strings.h>

#include "base/log.h"
#include "base/str.h"
#include "cli/commands.h"
#include "cli/job_flags.h"
#include "cli/launch.h"
#include "cli/program.h"
#include "cli/target.h"
#include "job/manage/own_python.h"
#include "job/manage/resume.h"
#include "job/manage/resume_arguments.h"
#include "job/record/own_store.h"
#include "observe/rules/rule_config.h"
#include "spec/request.h"

/* A value is changed where it was given. So a -p that changes an old ARG is taken out of `params`,
 * unless the job has that hyperparameter too. */
static bool carry_arguments(const struct spec *old, struct strv *params, json_t *settings,
                            struct error *err)
{
    SCOPED(strv_done) struct strv arguments = {0};
    SCOPED(strv_done) struct strv given = TAKE_AND_SET(*params, (struct strv){0});
    json_to_strings(json_object_get(settings, SETTING_ARGUMENTS), &arguments);
    bool is_unsure = false;
    VEC_EACH(pair, &given) {
        SCOPED(freep) char *key = xstrndup(*pair, strcspn(*pair, "="));
        const char *value = *key ? str_after(*pair + strlen(key), "=") : NULL;
        bool changed = false;
        if (value && !resume_arguments_set(&arguments, key, value, &changed, err)) {
            return error_hint(err, "give the ARGs anew: spotter resume %s -- ARG...", old->name);
        }
        SCOPED(freep) char *earlier = request_hyperparameter(old->request, key);
        if (changed) {
            log_info("-p %s takes the place of that value among the ARGs of %s", key, old->name);
        }
        if (!changed || earlier) {
            strv_add(params, *pair);
        }
        is_unsure |= value && !changed;
    }
    if (is_unsure && json_object_get(settings, SETTING_COMMAND)) {
        log_info("a command gets -p only in SM_HPS and SM_HP_*; new ARGs go after '--'");
    } else if (is_unsure && arguments.len > 0) {
        /* Only the script knows whether two spellings, such as -l and --lr, are one option. */
        log_info("the ARGs of %s still follow the hyperparameters, and win if they set the same "
                 "thing by another name; new ARGs after '--' would replace them",
                 old->name);
    }
    if (arguments.len > 0) {
        json_object_set_new(settings, SETTING_ARGUMENTS, json_from_strings(arguments.items));
    }
    return true;
}

/* A rule that is named again is meant to change, not to be there twice. */
static void drop_rules(json_t *request, const struct strv *flags)
{
    json_t *rules = json_object_get(request, RULE_CONFIG_CONFIGURATIONS);
    VEC_EACH(flag, flags) {
        SCOPED(freep) char *kind = xstrndup(*flag, strcspn(*flag, ":,"));
        for (size_t i = json_array_size(rules); i-- > 0;) {
            const json_t *rule = json_array_get(rules, i);
            if (strcasecmp(request_get_str(rule, "RuleParameters.rule_to_invoke") ?: "", kind) ==
                0) {
                json_array_remove(rules, i);
            }
        }
    }
}

static bool names_python(const struct launch_flags *flags, const struct job_flags *changes)
{
    return changes->image || strv_getenv(&flags->variables, "PATH");
}

int cmd_resume(int argc, char **argv)
{
    SCOPED(launch_flags_done) struct launch_flags flags = LAUNCH_FLAGS_INIT;
    SCOPED(job_flags_done) struct job_flags changes = JOB_FLAGS_INIT;
    int64_t save = -1;
    const struct cli_option options[] = {
        {"save", 0, "N", "go on from this save (default: the last safe one)", .number = &save},
        JOB_OPTIONS(changes),
        LAUNCH_OPTIONS(flags),
        {0},
    };
    const struct cli_syntax syntax = {
        .command = "resume",
        .usage = "[OPTION...] NAME [-- ARG...]",
        .about =
            "Continues a stopped or failed job as a new job on the same checkpoints. The code\n"
            "is copied afresh from the source folder, so a fix takes effect. All else stays\n"
            "as it was, its Python too, unless an option changes it. ARGs take the place of\n"
            "the script's, or of a COMMAND if they start with its program. With new --checkpoints\n"
            "it starts from the old ones, and leaves them.",
        .examples = "spotter resume train-20250131-140509\n"
                    "spotter resume --name longer --max-run 24h -p epochs=200 baseline\n"
                    "spotter resume --save 4 -p lr=0.0001 baseline\n"
                    "spotter resume --gpus 2 baseline -- --batch-size 16",
        .options = options,
        .min_operands = 1,
        .max_operands = SIZE_MAX,
    };
    SCOPED(target_done) struct target target = {0};
    int exit_code;
    if (!target_parse(&target, &syntax, argc, argv, &exit_code)) {
        return exit_code;
    }
    /* Whoever names the job's own checkpoints says that this shell's store has them now. */
    if (!str_eq(changes.checkpoints, target.job.spec->checkpoints.uri) ||
        json_get_str(target.job.spec->settings, SETTING_EMBEDDED_STORE)) {
        own_store_use(target.job.spec);
    }
    struct error err;
    if (!cli_check_save(save, &err) || !launch_check_text(argv, &err) ||
        !launch_flags_read_variables(&flags, &err) || !resume_settle(&target.job, save > 0, &err)) {
        bool refused = err.kind == ERROR_INVALID || err.kind == ERROR_CONFLICT;
        return refused ? cli_refuse(&err) : cli_fail(&err);
    }
    SCOPED_JSON json_t *request = NULL;
    SCOPED_JSON json_t *settings = NULL;
    SCOPED(freep) char *stem = NULL;
    resume_derive(&target.job, changes.source_dir != NULL, &request, &settings, &stem);
    if (save > 0) {
        json_set_int(settings, SETTING_SAVE, save);
        json_object_del(settings, SETTING_FROM);
    }
    const char *name = target.job.spec->name;
    SCOPED(strv_done) struct strv words = {0};
    strv_extend(&words, target.operands.items + 1);
    bool has_arguments = words.len > 0 || str_eq(argv[argc - 1], "--");
    drop_rules(request, &changes.rules);
    if (!job_flags_apply(&changes, request, settings, &err) ||
        (changes.checkpoints &&
         !resume_elsewhere(&target.job, changes.checkpoints, settings, &err)) ||
        !(has_arguments ? program_set_arguments(settings, &words, &err)
                        : carry_arguments(target.job.spec, &flags.params, settings, &err))) {
        return cli_refuse(&err);
    }
    if (!names_python(&flags, &changes)) {
        own_python_resume(name, settings);
    }
    return launch_flags_apply(&flags, request, settings, &err)
               ? launch(target.db, &flags, request, settings, stem)
               : cli_refuse(&err);
}
