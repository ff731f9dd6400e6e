#include <stdio.h>
#include <string.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/launch.h"
#include "cli/target.h"
#include "http/model_call.h"
#include "job/manage/submit.h"
#include "job/record/own_store.h"
#include "job/status/trial_list.h"
#include "server/server.h"
#include "server/serving/endpoints.h"
#include "server/serving/routes.h"
#include "spec/layout.h"
#include "spec/request.h"

#define USUAL_SCRIPT "inference.py"

enum { POLL_MS = 50 };

struct deployment {
    struct launch_flags flags;
    const char *script;
    const char *image;
    int64_t gpus;
    struct target trained;
    char *endpoint;
    char *server;
    struct job job;
};

static void deployment_done(struct deployment *deployment)
{
    job_done(&deployment->job);
    launch_flags_done(&deployment->flags);
    target_done(&deployment->trained);
    free(deployment->endpoint);
    free(deployment->server);
}

/* Importing a training script that was not written for it would train again. */
static bool defines_model_fn(const char *source, const char *script)
{
    SCOPED(freep) char *path = path_join(source, script);
    SCOPED(buf_done) struct buf text = {0};
    struct error unreadable;
    return fs_read(path, 16 * MIB, &text, &unreadable) && strstr(buf_str(&text), "def model_fn");
}

/* The model gets the named script's folder, or else the code that it was trained with. */
static void add_code(const struct deployment *deployment, json_t *variables, json_t *settings)
{
    const struct job *trained = &deployment->trained.job;
    const struct spec *spec = trained->spec;
    SCOPED(freep) char *source = path_join(trained->dir, LAYOUT_SOURCE);
    SCOPED(freep) char *usual = path_join(source, USUAL_SCRIPT);
    if (deployment->script) {
        SCOPED(freep) char *script = path_absolute(deployment->script);
        SCOPED(freep) char *folder = path_dir(script);
        json_set_str(settings, SETTING_SOURCE_DIR, folder);
        json_set_str(variables, "SAGEMAKER_PROGRAM", path_base(script));
    } else if (spec->source_dir) {
        SCOPED(freep) char *real = fs_resolve(source);
        json_set_str(settings, SETTING_SOURCE_DIR, real);
        if (!fs_exists(usual) && spec->program && defines_model_fn(source, spec->program)) {
            json_set_str(variables, "SAGEMAKER_PROGRAM", spec->program);
        }
    } else if (spec->code_uri) { /* the SDK serves with the training script too */
        json_set_str(variables, "SAGEMAKER_SUBMIT_DIRECTORY", spec->code_uri);
        json_set_str(variables, "SAGEMAKER_PROGRAM", spec->program);
    }
}

static bool make_plan(const struct deployment *deployment, json_t **ret_plans, struct error *err)
{
    const struct spec *trained = deployment->trained.job.spec;
    SCOPED(freep) char *uri = NULL;
    SCOPED(freep) char *job_name = NULL;
    bool is_archive;
    if (!target_find_model(trained->name, &uri, &is_archive, err) ||
        !endpoints_reserve(deployment->trained.db, deployment->endpoint, &job_name, err)) {
        return false;
    }
    SCOPED_JSON json_t *settings = json_object();
    json_t *variables = json_object();
    add_code(deployment, variables, settings);
    SCOPED_JSON json_t *request = json_pack(
        "{ss ss s{ss} s{s{ss so s{s{ss ss}}}}}", "EndpointJobName", job_name, "EndpointName",
        deployment->endpoint, "Variant", "VariantName", "AllTraffic", "Model", "PrimaryContainer",
        "Image", deployment->image ?: "local", "Environment", variables, "ModelDataSource",
        "S3DataSource", "S3Uri", uri, "CompressionType", is_archive ? "Gzip" : "None");
    json_set_str(settings, SETTING_IMAGE, deployment->image);
    json_set_int(settings, SETTING_GPUS, deployment->gpus);
    request_carry(settings, SETTING_EMBEDDED_STORE, trained->settings, SETTING_EMBEDDED_STORE);
    if (!job_kind_compile(&job_kind_endpoint, request, ret_plans, err)) {
        return false;
    }
    json_t *plan = json_array_get(*ret_plans, 0);
    json_object_update(json_object_get(plan, "Settings"), settings);
    return launch_flags_apply(&deployment->flags, json_object_get(plan, "Request"),
                              json_object_get(plan, "Settings"), err);
}

static bool start(struct deployment *deployment, struct error *err)
{
    SCOPED(freep) char *store = NULL;
    SCOPED_JSON json_t *plans = NULL;
    SCOPED(submission_done) struct submission submission = SUBMISSION_INIT;
    own_store_use(deployment->trained.job.spec);
    return server_find(&deployment->server, &store, err) && make_plan(deployment, &plans, err) &&
           submission_prepare(&submission, deployment->trained.db,
                              json_object_get(json_array_get(plans, 0), "Request"),
                              json_object_get(json_array_get(plans, 0), "Settings"), NULL, err) &&
           submission_start(&submission, &deployment->job, err) &&
           endpoints_adopt(&deployment->job, err);
}

/* The job has deadlines of its own for each step of the start. */
static bool await_model(struct job *job, struct error *err)
{
    log_info("loading the model; 'spotter logs -f %s' shows more", job->spec->name);
    while (!state_has_ended(&job->state)) {
        SCOPED(freep) char *door = routes_door_of(job);
        if (fs_exists(door)) {
            return true;
        }
        clock_sleep_ms(POLL_MS);
        if (!job_refresh(job, err)) {
            return false;
        }
    }
    return error_set(err, ERROR_SYSTEM, "%s did not start: %s", job->spec->name,
                     job->state.failure_reason ?: "it was stopped");
}

/* The stand-in knows a row that fits the model, if the default functions read the input. */
static void print_request(const struct deployment *deployment)
{
    SCOPED(freep) char *door = routes_door_of(&deployment->job);
    const struct model_call call = {door, .path = "/example", .timeout_ms = 5 * SECOND_MS,
                                    .limit = 16 * KIB};
    SCOPED(http_response_done) struct http_response response = {0};
    struct error has_none;
    const char *row = model_call_send(&call, &response, &has_none) && response.status == 200
                          ? buf_str(&response.body)
                          : "";
    bool is_row = *row && !row[strspn(row, "0,")];
    log_info("%s is in service until 'spotter stop %s'. Call it like this%s:", deployment->endpoint,
             deployment->job.spec->name, is_row ? "" : ", with your input in request.json");
    printf("eval \"$(spotter env)\"\n"
           "curl --aws-sigv4 aws:amz:" SERVICE_REGION ":sagemaker"
           " --user \"$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY\" \\\n"
           "  -H 'Content-Type: %s' --data-binary %s \\\n"
           "  %s/endpoints/%s/invocations\n",
           is_row ? "text/csv" : "application/json", is_row ? row : "@request.json",
           deployment->server, deployment->endpoint);
}

int cmd_deploy(int argc, char **argv)
{
    SCOPED(deployment_done) struct deployment deployment = {.flags = LAUNCH_FLAGS_INIT};
    const char *name = NULL;
    const struct cli_option options[] = {
        {"name", 0, "NAME", "the endpoint's name (default: the job's, with -endpoint)",
         .text = &name},
        {"script", 0, "FILE", "a Python file with model_fn and its companions",
         .text = &deployment.script},
        {"image", 0, "IMAGE", "an image that takes `serve`, in place of this Python",
         .text = &deployment.image},
        {"gpus", 0, "N", "GPUs for the model (default: 0)", .number = &deployment.gpus},
        {"env", 'e', "NAME[=VALUE]", "a variable for the model (default: its value here)",
         .list = &deployment.flags.variables},
        {0},
    };
    const struct cli_syntax syntax = {
        .command = "deploy",
        .about =
            "Serves a job's model at an endpoint of 'spotter serve', and prints a request that\n"
            "calls it. The functions come from --script, else from " USUAL_SCRIPT " or the script\n"
            "among the job's code, else they are the usual ones for scikit-learn, XGBoost, "
            "PyTorch\n"
            "and Hugging Face. Of a tuning job, it is the best trial's model.",
        .examples =
            "spotter deploy baseline\nspotter deploy --script serve.py --name live baseline",
        .options = options,
    };
    int exit_code;
    if (!target_parse(&deployment.trained, &syntax, argc, argv, &exit_code)) {
        return exit_code;
    }
    deployment.endpoint =
        xstrdup(name) ?: xasprintf("%.50s-endpoint", deployment.trained.job.spec->name);
    struct error err;
    if (!launch_check_text(argv, &err) || !launch_flags_read_variables(&deployment.flags, &err) ||
        !trial_list_take_best(&deployment.trained.job, &err) || !start(&deployment, &err)) {
        return cli_refuse(&err);
    }
    if (!await_model(&deployment.job, &err)) {
        return cli_fail(&err);
    }
    print_request(&deployment);
    return EXIT_SUCCESS;
}
