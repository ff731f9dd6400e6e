#include "aws/chain.h"

#include "aws/config.h"
#include "aws/source.h"
#include "aws/sts.h"
#include "base/mem.h"
#include "base/str.h"

enum { MAX_ROLE_HOPS = 8 };

static bool from_environment(const struct aws_config *config, struct aws_credentials *out,
                             struct error *err)
{
    return source_keys(aws_config_env(config, "AWS_ACCESS_KEY_ID"),
                       aws_config_env(config, "AWS_SECRET_ACCESS_KEY"),
                       aws_config_env(config, "AWS_SESSION_TOKEN")
                           ?: aws_config_env(config, "AWS_SECURITY_TOKEN"),
                       NULL, "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY", out, err);
}

static bool from_keys(const struct aws_config *config, const char *profile,
                      struct aws_credentials *out, struct error *err)
{
    SCOPED(freep) char *origin = xasprintf("profile %s", profile);
    return source_keys(aws_config_get(config, profile, "aws_access_key_id"),
                       aws_config_get(config, profile, "aws_secret_access_key"),
                       aws_config_get(config, profile, "aws_session_token"), NULL, origin, out,
                       err);
}

static bool from_named_source(const struct aws_config *config, const char *name,
                              struct aws_credentials *out, struct error *err)
{
    if (str_eq(name, "Environment")) {
        return from_environment(config, out, err);
    }
    if (str_eq(name, "EcsContainer")) {
        return source_container(config, out, err);
    }
    if (str_eq(name, "Ec2InstanceMetadata")) {
        return source_instance(config, out, err);
    }
    return error_set(err, ERROR_INVALID,
                     "a role needs source_profile, web_identity_token_file, or a credential_source "
                     "of Environment, EcsContainer or Ec2InstanceMetadata");
}

static bool needs_sign_in(const struct aws_config *config, const char *profile)
{
    return aws_config_get(config, profile, "sso_session") ||
           aws_config_get(config, profile, "sso_start_url") ||
           aws_config_get(config, profile, "login_session");
}

/* Leaves `out` empty if the profile names no source. */
static bool from_plain_profile(const struct aws_config *config, const char *profile,
                               struct aws_credentials *out, struct error *err)
{
    const char *command = aws_config_get(config, profile, "credential_process");
    if (command && !aws_config_find(&config->credentials, profile, "aws_access_key_id")) {
        return source_process(command, out, err);
    }
    if (aws_config_get(config, profile, "aws_access_key_id")) {
        return from_keys(config, profile, out, err);
    }
    if (needs_sign_in(config, profile)) {
        return error_set(err, ERROR_DENIED,
                         "profile %s uses single sign-on, which Spotter leaves to the AWS CLI; "
                         "sign in with it, add a profile that has 'credential_process = aws "
                         "configure export-credentials --profile %s --format process', and set "
                         "AWS_PROFILE to that",
                         profile, profile);
    }
    return true;
}

static bool from_role(const struct aws_config *config, const char *profile, int hops,
                      struct aws_credentials *out, struct error *err);

/* The credentials with which `profile` asks for its role. */
static bool from_role_source(const struct aws_config *config, const char *profile, int hops,
                             struct aws_credentials *out, struct error *err)
{
    const char *source = aws_config_get(config, profile, "source_profile");
    if (!source) {
        return from_named_source(config, aws_config_get(config, profile, "credential_source"), out,
                                 err);
    }
    if (hops == MAX_ROLE_HOPS) {
        return error_set(err, ERROR_INVALID, "source_profile goes round in a circle");
    }
    if (aws_config_get(config, source, "role_arn") &&
        !aws_config_get(config, source, "aws_access_key_id")) {
        return from_role(config, source, hops + 1, out, err);
    }
    return from_plain_profile(config, source, out, err) &&
           (out->access_key ||
            error_set(err, ERROR_INVALID, "its source_profile %s has no credentials", source));
}

static bool from_role(const struct aws_config *config, const char *profile, int hops,
                      struct aws_credentials *out, struct error *err)
{
    struct sts_role role = {
        .arn = aws_config_get(config, profile, "role_arn"),
        .session_name = aws_config_get(config, profile, "role_session_name"),
        .external_id = aws_config_get(config, profile, "external_id"),
        .duration_s = aws_config_get(config, profile, "duration_seconds"),
        .token_file = aws_config_get(config, profile, "web_identity_token_file"),
    };
    if (aws_config_get(config, profile, "mfa_serial")) {
        return error_set(err, ERROR_DENIED,
                         "profile %s needs an MFA code, which a job cannot ask for; use a profile "
                         "whose credential_process supplies the session",
                         profile);
    }
    SCOPED(aws_credentials_done) struct aws_credentials caller = {0};
    if (!role.token_file && !from_role_source(config, profile, hops, &caller, err)) {
        return error_wrap(err, "profile %s", profile);
    }
    return sts_assume(config, &role, &caller, out, err);
}

static bool from_web_identity(const struct aws_config *config, struct aws_credentials *out,
                              struct error *err)
{
    struct sts_role role = {
        .arn = aws_config_setting(config, "AWS_ROLE_ARN", "role_arn"),
        .session_name = aws_config_setting(config, "AWS_ROLE_SESSION_NAME", "role_session_name"),
        .token_file = aws_config_env(config, "AWS_WEB_IDENTITY_TOKEN_FILE"),
    };
    if (!role.arn) {
        return error_set(err, ERROR_INVALID, "AWS_WEB_IDENTITY_TOKEN_FILE needs AWS_ROLE_ARN too");
    }
    return sts_assume(config, &role, NULL, out, err);
}

static bool from_any(const struct aws_config *config, struct aws_credentials *out,
                     struct error *err)
{
    const char *profile = config->profile;
    bool web_identity = aws_config_env(config, "AWS_WEB_IDENTITY_TOKEN_FILE");
    if (aws_config_env(config, "AWS_ACCESS_KEY_ID")) {
        return from_environment(config, out, err);
    }
    if (aws_config_get(config, profile, "role_arn") &&
        (!web_identity || aws_config_get(config, profile, "source_profile") ||
         aws_config_get(config, profile, "credential_source"))) {
        return from_role(config, profile, 0, out, err);
    }
    if (web_identity) {
        return from_web_identity(config, out, err);
    }
    if (!from_plain_profile(config, profile, out, err)) {
        return false;
    }
    if (out->access_key) {
        return true;
    }
    if (source_in_container()) {
        return source_container(config, out, err);
    }
    if (source_instance(config, out, err)) {
        return true;
    }
    if (err->kind == ERROR_NOT_FOUND) {
        (void)error_wrap(err, "no AWS credentials in the environment or in profile %s", profile);
        return error_hint(err, "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or run aws "
                               "configure; for a public bucket, set AWS_NO_SIGN_REQUEST=true");
    }
    return false;
}

bool chain_fetch(const struct strv *env, struct aws_credentials *ret_credentials, struct error *err)
{
    SCOPED(aws_config_done) struct aws_config config = {.env = env};
    return aws_config_load(&config, err) && from_any(&config, ret_credentials, err);
}
