#include "aws/config.h"

#include <ctype.h>
#include <string.h>

#include "base/fs.h"
#include "base/mem.h"
#include "base/path.h"
#include "base/str.h"
#include "base/text.h"
#include "base/units.h"

#define FILE_LIMIT_BYTES (4 * MIB)

/* A file is a map from "HEADING\nKEY" to the value. Every heading also has the key "". */
struct parser {
    struct map *file;
    char *heading;
    const char *parent; /* the last key, if it had no value and so may have keys below it */
    size_t parent_indent;
};

static void parser_done(struct parser *parser)
{
    free(parser->heading);
}

static void put(struct parser *parser, const char *parent, const char *key, const char *value)
{
    SCOPED(freep)
    char *name = xasprintf("%s\n%s%s%s", parser->heading, parent ?: "", parent ? "." : "", key);
    free(map_put(parser->file, name, xstrdup(value)));
}

static bool parse_heading(struct parser *parser, char *line)
{
    char *end = strchr(line, ']');
    if (!end) {
        return false;
    }
    *end = '\0';
    SCOPED(strv_done) struct strv words = {0};
    strv_split(&words, line + 1, " \t\"'");
    free(parser->heading);
    parser->heading = strv_join(&words, " ");
    parser->parent = NULL;
    put(parser, NULL, "", "present");
    return true;
}

static void cut_comment(char *value)
{
    for (char *c = value; *c; c++) {
        if (isblank((unsigned char)c[0]) && (c[1] == '#' || c[1] == ';')) {
            *c = '\0';
            return;
        }
    }
}

static bool parse_key(struct parser *parser, char *line, size_t indent)
{
    char *value = line;
    char *key = str_trim(strsep(&value, "=:"));
    if (!value || !*key || !parser->heading) {
        return false;
    }
    for (char *c = key; *c; c++) {
        *c = (char)tolower((unsigned char)*c);
    }
    if (!str_eq(key, "credential_process")) {
        cut_comment(value);
    }
    value = str_trim(value);
    if (parser->parent && indent > parser->parent_indent) {
        put(parser, parser->parent, key, value);
    } else {
        put(parser, NULL, key, value);
        parser->parent = *value ? NULL : key;
        parser->parent_indent = indent;
    }
    return true;
}

/* As Python reads it for the AWS CLI: any kind of line end, and a no-break space for a space. Files
 * that were joined have byte order marks inside. */
static char *plain_copy(const char *text)
{
    struct buf plain = {0};
    for (const char *c = text; *(c = str_skip_bom(c)); c++) {
        if (str_starts(c, "\u00a0")) {
            buf_add_char(&plain, ' ');
            c++;
        } else if (*c != '\r') {
            buf_add_char(&plain, *c);
        } else if (c[1] != '\n') {
            buf_add_char(&plain, '\n');
        }
    }
    return buf_take(&plain);
}

bool aws_config_parse(struct map *file, const char *text, struct error *err)
{
    SCOPED(parser_done) struct parser parser = {.file = file};
    SCOPED(freep) char *copy = plain_copy(text);
    char *rest = copy;
    for (int number = 1; rest; number++) {
        char *line = strsep(&rest, "\n");
        size_t indent = strspn(line, " \t");
        line = str_trim(line);
        if (!*line || *line == '#' || *line == ';') {
            continue;
        }
        if (!(*line == '[' ? parse_heading(&parser, line) : parse_key(&parser, line, indent))) {
            return error_set(err, ERROR_INVALID,
                             "line %d is neither a [heading] nor a 'key = value' below one",
                             number);
        }
    }
    return true;
}

static bool load_file(struct map *file, const char *variable, const char *usual, struct error *err)
{
    const char *named = aws_env(variable) ?: usual;
    const char *in_home = str_after(named, "~/");
    if (in_home && !aws_env("HOME")) {
        return true;
    }
    SCOPED(freep) char *path = in_home ? path_join(aws_env("HOME"), in_home) : xstrdup(named);
    SCOPED(buf_done) struct buf text = {0};
    if (!fs_is_file(path)) {
        return true;
    }
    if (!text_read(path, FILE_LIMIT_BYTES, &text, err)) {
        return false;
    }
    return aws_config_parse(file, buf_str(&text), err) || error_wrap(err, "%s", path);
}

static bool refuse_profile(const struct aws_config *config, struct error *err)
{
    const char *name = config->profile;
    SCOPED(freep) char *heading = xasprintf("profile %s", name);
    error_set(err, ERROR_INVALID, "there is no AWS profile '%s'", name);
    if (aws_config_find(&config->settings, name, "")) {
        return error_hint(err, "in the config file its heading must be [%s]", heading);
    }
    if (aws_config_find(&config->credentials, heading, "")) {
        return error_hint(err, "in the credentials file its heading must be [%s]", name);
    }
    return error_hint(err, "correct AWS_PROFILE, or run: aws configure --profile %s", name);
}

bool aws_config_load(struct aws_config *config, struct error *err)
{
    config->profile = aws_env("AWS_PROFILE") ?: aws_env("AWS_DEFAULT_PROFILE") ?: "default";
    if (!load_file(&config->settings, "AWS_CONFIG_FILE", "~/.aws/config", err) ||
        !load_file(&config->credentials, "AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials",
                   err)) {
        return false;
    }
    return str_eq(config->profile, "default") || aws_config_has_profile(config, config->profile) ||
           refuse_profile(config, err);
}

void aws_config_done(struct aws_config *config)
{
    map_done_with(&config->settings, free);
    map_done_with(&config->credentials, free);
}

const char *aws_env(const char *name)
{
    const char *value = getenv(name);
    return str_empty(value) ? NULL : value;
}

const char *aws_config_find(const struct map *file, const char *heading, const char *key)
{
    SCOPED(freep) char *name = xasprintf("%s\n%s", heading, key);
    const char *value = map_get(file, name);
    return str_empty(value) ? NULL : value;
}

const char *aws_config_get(const struct aws_config *config, const char *profile, const char *key)
{
    SCOPED(freep) char *heading = xasprintf("profile %s", profile);
    const char *value = aws_config_find(&config->credentials, profile, key)
                            ?: aws_config_find(&config->settings, heading, key);
    if (!value && str_eq(profile, "default")) {
        return aws_config_find(&config->settings, profile, key);
    }
    return value;
}

bool aws_config_has_profile(const struct aws_config *config, const char *profile)
{
    return aws_config_get(config, profile, "");
}

const char *aws_config_setting(const struct aws_config *config, const char *variable,
                               const char *key)
{
    return aws_env(variable) ?: aws_config_get(config, config->profile, key);
}

bool aws_is_true(const char *value)
{
    return value && (!strcasecmp(value, "true") || !strcasecmp(value, "yes") || str_eq(value, "1"));
}

const char *aws_config_ca_file(const struct aws_config *config)
{
    return aws_config_setting(config, "AWS_CA_BUNDLE", "ca_bundle");
}
