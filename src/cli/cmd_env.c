#include <string.h>

#include "base/fs.h"
#include "base/home.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/path.h"
#include "base/str.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/printer.h"
#include "server/core/access_keys.h"
#include "server/core/service.h"
#include "server/server.h"

/* With a bucket and a role named here, the SDK makes no call that ignores the endpoint. */
static const char sdk_config[] = "SchemaVersion: '1.0'\n"
                                 "SageMaker:\n"
                                 "  PythonSDK:\n"
                                 "    Modules:\n"
                                 "      TelemetryOptOut: true\n"
                                 "      Session:\n"
                                 "        DefaultS3Bucket: " SERVER_DEFAULT_BUCKET "\n"
                                 "  TrainingJob:\n"
                                 "    RoleArn: " SERVICE_ROLE "\n";

/* What a shell may have that would send a client elsewhere, or with other credentials. */
static const char *const overriding[] = {
    "AWS_ENDPOINT_URL_SAGEMAKER",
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

/* Null for those that must be unset. */
static bool recorder(json_t **ret_variables, struct error *err)
{
    SCOPED(aws_credentials_done) struct aws_credentials key = {0};
    SCOPED(freep) char *config = NULL;
    SCOPED(freep) char *endpoint = NULL;
    SCOPED(freep) char *s3_endpoint = NULL;
    if (!access_keys_load(&key, err) || !home_path("sagemaker-config.yaml", &config, err) ||
        !fs_replace(config, sdk_config, strlen(sdk_config), 0644, err)) {
        return false;
    }
    /* Printing nothing would leave the shell's clients pointed at AWS. */
    if (!server_find(&endpoint, &s3_endpoint, err)) {
        log_warning("%s", err->text);
        endpoint = xstrdup("http://" SERVER_DEFAULT_ADDRESS);
    }
    *ret_variables =
        json_pack("{ss ss? ss ss ss ss so}", "AWS_ENDPOINT_URL", endpoint, "AWS_ENDPOINT_URL_S3",
                  s3_endpoint, "AWS_REGION", SERVICE_REGION, "AWS_DEFAULT_REGION", SERVICE_REGION,
                  "AWS_ACCESS_KEY_ID", key.access_key, "AWS_SECRET_ACCESS_KEY", key.secret_key,
                  "SAGEMAKER_USER_CONFIG_OVERRIDE", json_text(config));
    for (size_t i = 0; i < ARRAY_LEN(overriding); i++) {
        json_object_set_new(*ret_variables, overriding[i], json_null());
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
    SCOPED_JSON json_t *variables = NULL;
    if (!recorder(&variables, &err)) {
        return cli_fail(&err);
    }
    if (json) {
        printer_json(TAKE(variables));
        return EXIT_SUCCESS;
    }
    const char *name;
    const json_t *value;
    json_object_foreach(variables, name, value) {
        print_variable(name, json_string_value(value), str_eq(shell, "fish"));
    }
    return EXIT_SUCCESS;
}
