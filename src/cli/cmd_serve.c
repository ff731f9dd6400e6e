#include <errno.h>
#include <string.h>

#include "base/fs.h"
#include "base/str.h"
#include "base/vec.h"
#include "cli/commands.h"
#include "cli/launch.h"
#include "server/server.h"

enum { DEFAULT_MAX_JOBS = 4 };

static bool parse_images(const char *text, enum image_policy *ret_policy, struct error *err)
{
    static const char *const names[] = {
        [IMAGES_AUTO] = "auto", [IMAGES_CONTAINER] = "container", [IMAGES_HOST] = "host"};
    for (enum image_policy policy = 0; policy < ARRAY_LEN(names); policy++) {
        if (str_eq(text, names[policy])) {
            *ret_policy = policy;
            return true;
        }
    }
    return error_set(err, ERROR_INVALID, "--images takes auto, container or host, not '%s'", text);
}

static bool check_config(struct server_config *config, struct error *err)
{
    VEC_EACH(rule, &config->image_map) {
        const char *equals = strchr(*rule, '=');
        if (!equals || equals == *rule || !equals[1]) {
            return error_set(err, ERROR_INVALID, "--map-image '%s': write it as PATTERN=IMAGE",
                             *rule);
        }
    }
    VEC_EACH(folder, &config->allowed) {
        SCOPED(freep) char *real = realpath(*folder, NULL);
        if (!real || !fs_is_dir(real)) {
            return error_errno(err, real ? ENOTDIR : errno, "--allow-path %s", *folder);
        }
        str_assign(folder, real);
    }
    VEC_EACH(name, &config->web_hosts) {
        if (!**name || strpbrk(*name, ":/*")) {
            return error_set(err, ERROR_INVALID,
                             "--allow-host '%s': give only a name, such as gpu1.example.org",
                             *name);
        }
    }
    VEC_EACH(name, &config->passed) {
        if (str_starts(*name, "AWS_")) {
            return error_set(err, ERROR_INVALID,
                             "--pass-env %s: a job's AWS variables are those of its store", *name);
        }
        if (strchr(*name, '=') || !getenv(*name)) {
            return error_set(err, ERROR_INVALID,
                             "--pass-env %s: there is no such variable; export it, and give only "
                             "its name",
                             *name);
        }
    }
    const char *s3 = config->s3_endpoint;
    if (s3 && !str_starts(s3, "http://") && !str_starts(s3, "https://")) {
        return error_set(err, ERROR_INVALID, "--s3-endpoint must start with http:// or https://");
    }
    return config->max_jobs > 0 || error_set(err, ERROR_INVALID, "--max-jobs must be at least 1");
}

static bool check_backend(const struct server_config *config, struct error *err)
{
    if (!backend_settings_check(&config->cluster, err)) {
        return false;
    }
    const struct backend *backend = backend_settings_chosen(&config->cluster);
    if (!backend->shares_files && !config->s3_endpoint) {
        return error_set(err, ERROR_INVALID,
                         "--backend %s cannot use the embedded store, since jobs go on while this "
                         "machine is away; name one that both reach with --s3-endpoint",
                         backend->name);
    }
    return !backend->provides_image || config->images != IMAGES_HOST ||
           error_set(err, ERROR_INVALID,
                     "--backend %s runs every job in an image; use --map-image, not --images host",
                     backend->name);
}

int cmd_serve(int argc, char **argv)
{
    SCOPED(server_config_done)
    struct server_config config = {.max_jobs = DEFAULT_MAX_JOBS, .settings = json_object()};
    SCOPED(strv_done) struct strv notify = {0};
    const char *address = SERVER_DEFAULT_ADDRESS;
    const char *images = "auto";
    const struct cli_option options[] = {
        {"listen", 0, "ADDR:PORT", "default: " SERVER_DEFAULT_ADDRESS, .text = &address},
        {"images", 0, "auto|container|host", "where jobs run (default: auto)", .text = &images},
        {"map-image", 0, "PATTERN=IMAGE", "use IMAGE for the images that match",
         .list = &config.image_map},
        {"max-jobs", 0, "N", "jobs that run at once; others wait (default: 4)",
         .number = &config.max_jobs},
        {"allow-path", 0, "DIR", "let jobs name this folder with file://", .list = &config.allowed},
        {"pass-env", 0, "NAME", "give jobs this variable, although it holds a secret",
         .list = &config.passed},
        {"allow-host", 0, "NAME", "serve the web page under this host name too",
         .list = &config.web_hosts},
        {"s3-endpoint", 0, "URL", "use this store in place of the embedded one",
         .text = &config.s3_endpoint},
        BACKEND_SETTINGS_OPTIONS(config.cluster),
        NOTIFIER_OPTION(notify),
        {0},
    };
    const struct cli_syntax syntax = {
        .command = "serve",
        .usage = "[OPTION...]",
        .about =
            "Answers SageMaker's training API, with Logs and S3, so that the SageMaker SDK, boto3\n"
            "and the AWS CLI train on this machine. With --images auto, a job runs in its image\n"
            "if Podman or Docker has it, and otherwise on this server's own Python.\n"
            "It prints a link to a web page that shows all jobs.\n"
            "Whoever has the key that 'spotter env' prints can run code as this user.",
        .examples = "spotter serve & eval \"$(spotter env)\"\n"
                    "spotter serve --map-image '*/pytorch-training:*=localhost/torch' --max-jobs 2",
        .options = options,
    };
    SCOPED(strv_done) struct strv operands = {0};
    int exit_code;
    if (!cli_parse(&syntax, argc, argv, &operands, &exit_code)) {
        return exit_code;
    }
    struct error err;
    if (!launch_check_text(argv, &err) || !parse_images(images, &config.images, &err) ||
        !check_config(&config, &err) || !notifier_choose(&notify, config.settings, &err) ||
        !check_backend(&config, &err)) {
        return cli_refuse(&err);
    }
    if (!server_run(&config, address, &err)) {
        return err.kind == ERROR_INVALID ? cli_refuse(&err) : cli_fail(&err);
    }
    return EXIT_SUCCESS;
}
