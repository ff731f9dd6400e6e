#include <string.h>

#include "base/fs.h"
#include "base/home.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/path.h"
#include "base/str.h"
#include "base/vec.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/printer.h"
#include "cli/sdk_hook.h"
#include "server/core/access_keys.h"
#include "server/core/service.h"
#include "server/server.h"

/* @remote insists on an image, and knows one only for some versions of Python. No registry has this
 * name, so the job runs on the server's Python unless --map-image names another. */
#define REMOTE_IMAGE_VARIABLE "SAGEMAKER_INTERNAL_IMAGE_URI"
#define REMOTE_IMAGE "spotter.invalid/remote-function"

static const char sdk_config[] = "SchemaVersion: '1.0'\n"
                                 "SageMaker:\n"
                                 "  PythonSDK:\n"
                                 "    Modules:\n"
                                 "      TelemetryOptOut: true\n"
                                 "      Session:\n"
                                 "        DefaultS3Bucket: " SERVER_DEFAULT_BUCKET "\n"
                                 "  TrainingJob:\n"
                                 "    RoleArn: " SERVICE_ROLE "\n"
                                 "  ProcessingJob:\n"
                                 "    RoleArn: " SERVICE_ROLE "\n"
                                 "  Model:\n"
                                 "    ExecutionRoleArn: " SERVICE_ROLE "\n"
                                 "  Pipeline:\n"
                                 "    RoleArn: " SERVICE_ROLE "\n";

/* What a shell may have that would send a client elsewhere, or with other credentials. */
static const char *const overriding[] = {
    "AWS_ENDPOINT_URL_SAGEMAKER",
    "AWS_ENDPOINT_URL_SAGEMAKER_RUNTIME",
    "AWS_ENDPOINT_URL_CLOUDWATCH",
    "AWS_ENDPOINT_URL_CLOUDWATCH_LOGS",
    "AWS_ENDPOINT_URL_STS",
    "AWS_ENDPOINT_URL_IAM",
    "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS",
    "AWS_PROFILE",
    "AWS_DEFAULT_PROFILE",
    "AWS_SESSION_TOKEN",
    "AWS_SECURITY_TOKEN",
};

/* Adds NAME=VALUE, or NAME alone for a variable that must be unset. */
static void add_variable(struct strv *variables, const char *name, const char *value)
{
    strv_addf(variables, "%s%s%s", name, value ? "=" : "", value ?: "");
}

static bool collect_variables(struct strv *variables, struct error *err)
{
    SCOPED(aws_credentials_done) struct aws_credentials key = {0};
    SCOPED(freep) char *config = NULL;
    SCOPED(freep) char *endpoint = NULL;
    SCOPED(freep) char *s3_endpoint = NULL;
    SCOPED(freep) char *python_path = NULL;
    if (!access_keys_load(&key, err) || !home_path("sagemaker-config.yaml", &config, err) ||
        !fs_replace(config, sdk_config, strlen(sdk_config), 0644, err)) {
        return false;
    }
    /* Printing nothing would leave the shell's clients pointed at AWS. */
    if (!server_find(&endpoint, &s3_endpoint, err)) {
        log_warning("%s", err->text);
        endpoint = xstrdup("http://" SERVER_DEFAULT_ADDRESS);
    }
    if (sdk_hook_install(&python_path, err)) {
        add_variable(variables, "PYTHONPATH", python_path);
    } else {
        log_warning("get_execution_role() will ask AWS: %s", err->text);
    }
    add_variable(variables, "AWS_ENDPOINT_URL", endpoint);
    add_variable(variables, "AWS_ENDPOINT_URL_S3", s3_endpoint);
    add_variable(variables, "AWS_REGION", SERVICE_REGION);
    add_variable(variables, "AWS_DEFAULT_REGION", SERVICE_REGION);
    add_variable(variables, "AWS_ACCESS_KEY_ID", key.access_key);
    add_variable(variables, "AWS_SECRET_ACCESS_KEY", key.secret_key);
    add_variable(variables, "SAGEMAKER_USER_CONFIG_OVERRIDE", config);
    const char *image = getenv(REMOTE_IMAGE_VARIABLE);
    add_variable(variables, REMOTE_IMAGE_VARIABLE, str_empty(image) ? REMOTE_IMAGE : image);
    for (size_t i = 0; i < ARRAY_LEN(overriding); i++) {
        add_variable(variables, overriding[i], NULL);
    }
    return true;
}

static void add_fish_word(struct buf *out, const char *word)
{
    buf_add_char(out, '\'');
    for (; *word; word++) {
        buf_printf(out, "%s%c", strchr("'\\", *word) ? "\\" : "", *word);
    }
    buf_add_char(out, '\'');
}

static void print_variable(const char *name, const char *value, bool fish)
{
    SCOPED(buf_done) struct buf word = {0};
    if (!value) {
        printf("%s %s;\n", fish ? "set -e" : "unset", name);
    } else if (fish) {
        add_fish_word(&word, value);
        printf("set -gx %s %s;\n", name, word.data);
    } else {
        str_add_shell_word(&word, value);
        printf("export %s=%s;\n", name, word.data);
    }
}

int cmd_env(int argc, char **argv)
{
    const char *shell = str_eq(path_base(getenv("SHELL") ?: ""), "fish") ? "fish" : "sh";
    bool json = false;
    const struct cli_option options[] = {
        {"shell", 0, "sh|fish", "the syntax to print (default: by $SHELL)", .text = &shell},
        {"json", .help = "print an object; null means unset", .flag = &json},
        {0},
    };
    const struct cli_syntax syntax = {
        .command = "env",
        .usage = "[OPTION...]",
        .about = "Prints the variables that point AWS clients and the SageMaker SDK at the server.",
        .examples = "eval \"$(spotter env)\"\nspotter env --shell fish | source",
        .options = options,
    };
    SCOPED(strv_done) struct strv operands = {0};
    int exit_code;
    if (!cli_parse(&syntax, argc, argv, &operands, &exit_code)) {
        return exit_code;
    }
    struct error err;
    if (!str_eq(shell, "sh") && !str_eq(shell, "fish")) {
        error_set(&err, ERROR_INVALID, "--shell takes sh (also for bash and zsh) or fish");
        return cli_refuse(&err);
    }
    SCOPED(strv_done) struct strv variables = {0};
    if (!collect_variables(&variables, &err)) {
        return cli_fail(&err);
    }
    SCOPED_JSON json_t *object = json_object();
    VEC_EACH(variable, &variables) {
        char *value = *variable;
        const char *name = strsep(&value, "=");
        if (json) {
            json_object_set_new(object, name, value ? json_text(value) : json_null());
        } else {
            print_variable(name, value, str_eq(shell, "fish"));
        }
    }
    if (json) {
        printer_json(TAKE(object));
    }
    return EXIT_SUCCESS;
}
