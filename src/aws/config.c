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

/* Every other section of a file inherits the keys below this heading. It is not a profile. */
#define SHARED_HEADING "DEFAULT"

/* A file is a map from "HEADING\nKEY" to the value. Every section also has the key "". */
struct parser {
    struct map *file;
    char *heading;

    /* The last key that is not nested. Lines that are indented further belong to it. */
    const char *key;
    size_t key_indent;
    struct buf value;
};

static void parser_done(struct parser *parser)
{
    free(parser->heading);
    buf_done(&parser->value);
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
    if (!str_eq(parser->heading, SHARED_HEADING)) {
        put(parser, NULL, "", "present");
    }
    return true;
}

/* Trims a value, and cuts off any comment. A command may have the marks of one in it. */
static char *bare_value(const char *key, char *value)
{
    bool is_command = str_eq(key, "credential_process");
    for (char *c = value; *c && !is_command; c++) {
        if (isblank((unsigned char)c[0]) && (c[1] == '#' || c[1] == ';')) {
            *c = '\0';
            break;
        }
    }
    return str_trim(value);
}

static bool split_pair(char *line, char **ret_key, char **ret_value)
{
    char *key = str_trim(strsep(&line, "=:"));
    if (!line || !*key) {
        return false;
    }
    for (char *c = key; *c; c++) {
        *c = (char)tolower((unsigned char)*c);
    }
    *ret_key = key;
    *ret_value = bare_value(key, line);
    return true;
}

/* Stores the last key, once no more lines can belong to it. */
static void finish_key(struct parser *parser)
{
    if (parser->key) {
        put(parser, NULL, TAKE(parser->key), buf_str(&parser->value));
        buf_done(&parser->value);
    }
}

/* An indented line continues its key's value. If there is no value, it is a nested key. */
static bool parse_indented(struct parser *parser, char *line)
{
    char *key;
    char *value;
    if (parser->value.len > 0) {
        buf_printf(&parser->value, "\n%s", bare_value(parser->key, line));
        return true;
    }
    if (!split_pair(line, &key, &value)) {
        return false;
    }
    put(parser, parser->key, key, value);
    return true;
}

static bool parse_line(struct parser *parser, char *line, size_t indent)
{
    char *key;
    char *value;
    if (parser->key && indent > parser->key_indent) {
        return parse_indented(parser, line);
    }
    finish_key(parser);
    if (*line == '[') {
        return parse_heading(parser, line);
    }
    if (!parser->heading || !split_pair(line, &key, &value)) {
        return false;
    }
    parser->key = key;
    parser->key_indent = indent;
    buf_add_str(&parser->value, value);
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
        if (!parse_line(&parser, line, indent)) {
            return error_set(err, ERROR_INVALID,
                             "line %d is neither a [heading] nor a 'key = value' below one",
                             number);
        }
    }
    finish_key(&parser);
    return true;
}

static bool load_file(struct map *file, const char *named, struct error *err)
{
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
    config->profile = aws_config_env(config, "AWS_PROFILE")
                          ?: aws_config_env(config, "AWS_DEFAULT_PROFILE") ?: "default";
    const char *settings = aws_config_env(config, "AWS_CONFIG_FILE");
    const char *credentials = aws_config_env(config, "AWS_SHARED_CREDENTIALS_FILE");
    if (!load_file(&config->settings, settings ?: "~/.aws/config", err) ||
        !load_file(&config->credentials, credentials ?: "~/.aws/credentials", err)) {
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

const char *aws_config_env(const struct aws_config *config, const char *name)
{
    const char *value = config->env ? strv_getenv(config->env, name) : getenv(name);
    return str_empty(value) ? NULL : value;
}

static const char *own_value(const struct map *file, const char *heading, const char *key)
{
    SCOPED(freep) char *name = xasprintf("%s\n%s", heading, key);
    return map_get(file, name);
}

const char *aws_config_find(const struct map *file, const char *heading, const char *key)
{
    if (!own_value(file, heading, "")) {
        return NULL;
    }
    /* Nested keys are inherited all together, or not at all. */
    SCOPED(freep) char *outer = xstrndup(key, strcspn(key, "."));
    const char *value = own_value(file, heading, key);
    if (!value && !own_value(file, heading, outer)) {
        value = own_value(file, SHARED_HEADING, key);
    }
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
    return aws_config_env(config, variable) ?: aws_config_get(config, config->profile, key);
}

bool aws_is_true(const char *value)
{
    return value && (!strcasecmp(value, "true") || !strcasecmp(value, "yes") || str_eq(value, "1"));
}

const char *aws_config_ca_file(const struct aws_config *config)
{
    return aws_config_setting(config, "AWS_CA_BUNDLE", "ca_bundle");
}
