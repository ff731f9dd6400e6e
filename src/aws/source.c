#include "aws/source.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <signal.h>
#include <string.h>

#include "aws/retry.h"
#include "base/clock.h"
#include "base/fs.h"
#include "base/json.h"
#include "base/mem.h"
#include "base/str.h"
#include "base/text.h"
#include "base/utf8.h"
#include "http/http.h"
#include "sys/proc.h"

#define PROCESS_TIMEOUT_MS (2 * MINUTE_MS)
#define CONTAINER_SILENCE_MS (5 * SECOND_MS)
#define INSTANCE_SILENCE_MS SECOND_MS /* what a machine outside EC2 may wait in vain */

#define ECS_AGENT "169.254.170.2"

enum { ANSWER_LIMIT_BYTES = 64 * 1024 };

static bool is_word(const char *text)
{
    while (isgraph((unsigned char)*text)) {
        text++;
    }
    return !*text;
}

static bool is_quoted(const char *text)
{
    return (*text == '"' || *text == '\'') && text[strlen(text) - 1] == *text;
}

bool source_keys(const char *access_key, const char *secret_key, const char *token,
                 const char *expiration, const char *origin,
                 struct aws_credentials *ret_credentials, struct error *err)
{
    int64_t expires_ms = 0;
    if (str_empty(access_key) || str_empty(secret_key)) {
        return error_set(err, ERROR_INVALID, "the credentials from %s lack the %s key", origin,
                         str_empty(access_key) ? "access" : "secret");
    }
    if (is_quoted(access_key) || is_quoted(secret_key) || is_quoted(token ?: "")) {
        return error_set(err, ERROR_INVALID,
                         "the credentials from %s are in quotes, which would be taken for a part "
                         "of them; remove the quotes",
                         origin);
    }
    if (!is_word(access_key) || strpbrk(secret_key, "\r\n") || !is_word(token ?: "")) {
        return error_set(
            err, ERROR_INVALID,
            "the credentials from %s hold a space, a line break or a character that is "
            "not ASCII; copy them again",
            origin);
    }
    if (!str_empty(expiration) && !wire_parse_time(expiration, &expires_ms)) {
        return error_set(err, ERROR_INVALID,
                         "the credentials from %s expire at '%s', which is not a time such as "
                         "2025-01-31T14:05:09Z",
                         origin, expiration);
    }
    *ret_credentials = (struct aws_credentials){
        .access_key = xstrdup(access_key),
        .secret_key = xstrdup(secret_key),
        .token = str_empty(token) ? NULL : xstrdup(token),
        .origin = xstrdup(origin),
        .expires_ms = expires_ms,
    };
    return true;
}

static bool from_json(const struct buf *text, const char *origin, struct aws_credentials *out,
                      struct error *err)
{
    SCOPED_JSON json_t *answer = NULL;
    if (!json_parse(buf_str(text), text->len, &answer, err)) {
        /* Not the parser's words, which quote the text. */
        return error_set(err, ERROR_INVALID, "the answer from %s is not JSON", origin);
    }
    if (json_get_int(answer, "Version", 1) != 1) {
        return error_set(err, ERROR_INVALID, "the answer from %s is not of Version 1", origin);
    }
    return source_keys(json_get_str(answer, "AccessKeyId"), json_get_str(answer, "SecretAccessKey"),
                       json_get_str(answer, "SessionToken") ?: json_get_str(answer, "Token"),
                       json_get_str(answer, "Expiration"), origin, out, err);
}

#define BLANKS " \t\n"

/* Adds the word at *cursor to `word`. Returns false if a quote is left open. */
static bool scan_word(const char **cursor, struct buf *word)
{
    char quote = '\0';
    const char *c = *cursor;
    for (; *c && (quote || !strchr(BLANKS, *c)); c++) {
        if (*c == quote) {
            quote = '\0';
        } else if (!quote && (*c == '"' || *c == '\'')) {
            quote = *c;
        } else if (*c == '\\' && c[1] && (!quote || (quote == '"' && strchr("\"\\", c[1])))) {
            buf_add_char(word, *++c);
        } else {
            buf_add_char(word, *c);
        }
    }
    *cursor = c;
    return !quote;
}

bool source_split_command(const char *command, struct strv *argv, struct error *err)
{
    while (*(command += strspn(command, BLANKS))) {
        SCOPED(buf_done) struct buf word = {0};
        if (!scan_word(&command, &word)) {
            return error_set(err, ERROR_INVALID, "a quote is not closed");
        }
        strv_add_owned(argv, buf_take(&word));
    }
    return argv->len > 0 || error_set(err, ERROR_INVALID, "the command is empty");
}

bool source_process(const char *command, struct aws_credentials *ret_credentials, struct error *err)
{
    SCOPED(strv_done) struct strv argv = {0};
    SCOPED(proc_capture_done) struct proc_capture capture = {0};
    if (!source_split_command(command, &argv, err)) {
        return error_wrap(err, "credential_process");
    }
    struct proc_options options = {
        .argv = argv.items, .only_these_fds = true, .death_signal = SIGKILL};
    if (!proc_capture(&options, PROCESS_TIMEOUT_MS, ANSWER_LIMIT_BYTES, &capture, err)) {
        return error_wrap(err, "credential_process");
    }
    SCOPED(freep) char *origin = xasprintf("credential_process %s", argv.items[0]);
    if (capture.status.code != 0) {
        SCOPED(freep) char *status = proc_status_text(capture.status);
        SCOPED(freep) char *errors = buf_take(&capture.errors);
        SCOPED(freep) char *words = utf8_printable(str_trim(errors));
        return error_set(err, ERROR_DENIED, "%s %s%s%s", origin, status, *words ? ": " : "", words);
    }
    return from_json(&capture.out, origin, ret_credentials, err);
}

/* A client for a service that is next door, and so is never reached through a proxy. */
struct neighbour {
    struct http_client *http;
    int64_t silence_ms;
    struct strv headers;
    struct http_response response;
};

static void neighbour_done(struct neighbour *neighbour)
{
    http_client_free(neighbour->http);
    strv_done(&neighbour->headers);
    http_response_done(&neighbour->response);
}

static bool ask(struct neighbour *neighbour, const char *method, const char *base, const char *path,
                struct error *err)
{
    SCOPED(freep) char *url = xasprintf("%s%s", base, path);
    struct http_request request = {
        .method = method,
        .url = url,
        .headers = &neighbour->headers,
        .direct = true,
        .silence_ms = neighbour->silence_ms,
        .limit = ANSWER_LIMIT_BYTES,
    };
    http_response_done(&neighbour->response);
    if (!http_send(neighbour->http, &request, &neighbour->response, err)) {
        return false;
    }
    int status = neighbour->response.status;
    SCOPED(freep) char *host = http_url_host(url);
    return status == 200 ||
           error_set(err, retry_judge(status, "").kind, "%s answered HTTP %d", host, status);
}

bool source_in_container(void)
{
    return aws_env("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI") ||
           aws_env("AWS_CONTAINER_CREDENTIALS_FULL_URI");
}

static bool is_local(const char *url)
{
    static const char *const names[] = {"localhost", "[::1]", ECS_AGENT, "169.254.170.23",
                                        "[fd00:ec2::23]"};
    SCOPED(freep) char *host = http_url_host(url);
    char *colon = strrchr(host, ':');
    if (colon && !strchr(colon, ']')) {
        *colon = '\0';
    }
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        if (str_eq(host, names[i])) {
            return true;
        }
    }
    struct in_addr address;
    return inet_pton(AF_INET, host, &address) == 1 && ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET;
}

bool source_container_url(char **ret_url, struct error *err)
{
    const char *path = aws_env("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
    const char *full = aws_env("AWS_CONTAINER_CREDENTIALS_FULL_URI");
    SCOPED(freep) char *url = path ? xasprintf("http://" ECS_AGENT "%s", path) : xstrdup(full);
    if (!url || !(str_starts(url, "https://") || (str_starts(url, "http://") && is_local(url)))) {
        return error_set(err, ERROR_INVALID,
                         "AWS_CONTAINER_CREDENTIALS_FULL_URI must use https, or name this machine "
                         "or the container agent");
    }
    *ret_url = TAKE(url);
    return true;
}

bool source_read_token(const char *path, char **ret_token, struct error *err)
{
    SCOPED(buf_done) struct buf text = {0};
    if (!text_read(path, ANSWER_LIMIT_BYTES, &text, err)) {
        return false;
    }
    SCOPED(freep) char *token = buf_take(&text);
    *ret_token = xstrdup(str_trim(token));
    return true;
}

bool source_container(const struct aws_config *config, struct aws_credentials *ret_credentials,
                      struct error *err)
{
    const char *origin = "the container's credential endpoint";
    const char *token_file = aws_env("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
    SCOPED(freep) char *url = NULL;
    SCOPED(freep) char *from_file = NULL;
    if (!source_container_url(&url, err) ||
        (token_file && !source_read_token(token_file, &from_file, err))) {
        return error_wrap(err, "%s", origin);
    }
    SCOPED(neighbour_done)
    struct neighbour agent = {.http = http_client_new(aws_config_ca_file(config)),
                              .silence_ms = CONTAINER_SILENCE_MS};
    const char *token = from_file ?: aws_env("AWS_CONTAINER_AUTHORIZATION_TOKEN");
    if (token) {
        strv_addf(&agent.headers, "authorization: %s", token);
    }
    if (!ask(&agent, "GET", url, "", err)) {
        return error_wrap(err, "%s", origin);
    }
    return from_json(&agent.response.body, origin, ret_credentials, err);
}

char *source_instance_url(const struct aws_config *config)
{
    const char *url = aws_config_setting(config, "AWS_EC2_METADATA_SERVICE_ENDPOINT",
                                         "ec2_metadata_service_endpoint");
    const char *mode = aws_config_setting(config, "AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE",
                                          "ec2_metadata_service_endpoint_mode");
    if (!url) {
        url = strcasecmp(mode ?: "", "IPv6") ? "http://169.254.169.254" : "http://[fd00:ec2::254]";
    }
    return xasprintf("%s%slatest/", url, str_ends(url, "/") ? "" : "/");
}

static bool open_session(struct neighbour *service, const char *url, struct error *err)
{
    strv_add(&service->headers, "x-aws-ec2-metadata-token-ttl-seconds: 300");
    if (!ask(service, "PUT", url, "api/token", err)) {
        return false;
    }
    strv_done(&service->headers);
    strv_addf(&service->headers, "x-aws-ec2-metadata-token: %s", buf_str(&service->response.body));
    return true;
}

bool source_instance_get(const struct aws_config *config, const char *path, struct buf *out,
                         struct error *err)
{
    SCOPED(freep) char *url = source_instance_url(config);
    SCOPED(neighbour_done)
    struct neighbour service = {.http = http_client_new(NULL), .silence_ms = INSTANCE_SILENCE_MS};
    if (!open_session(&service, url, err) || !ask(&service, "GET", url, path, err)) {
        err->kind = service.response.status == 404 ? ERROR_NOT_FOUND : ERROR_TRANSIENT;
        return false;
    }
    buf_add(out, service.response.body.data, service.response.body.len);
    return true;
}

static bool ask_instance(struct neighbour *service, const char *url, struct error *err)
{
    const char *roles = "meta-data/iam/security-credentials/";
    if (!open_session(service, url, err)) {
        return false;
    }
    if (!ask(service, "GET", url, roles, err)) {
        return service->response.status == 404
                   ? error_set(err, ERROR_NOT_FOUND, "this instance has no role")
                   : false;
    }
    const char *role = buf_str(&service->response.body);
    SCOPED(freep) char *path = xasprintf("%s%.*s", roles, (int)strcspn(role, "\r\n"), role);
    return ask(service, "GET", url, path, err);
}

bool source_instance(const struct aws_config *config, struct aws_credentials *ret_credentials,
                     struct error *err)
{
    const char *origin = "instance metadata";
    if (aws_is_true(aws_env("AWS_EC2_METADATA_DISABLED"))) {
        return error_set(err, ERROR_NOT_FOUND, "%s is turned off", origin);
    }
    SCOPED(freep) char *url = source_instance_url(config);
    SCOPED(neighbour_done)
    struct neighbour service = {.http = http_client_new(NULL), .silence_ms = INSTANCE_SILENCE_MS};
    if (!ask_instance(&service, url, err)) {
        /* Only a service that says it is busy is known to be there. */
        if (service.response.status == 0 || err->kind != ERROR_TRANSIENT) {
            err->kind = ERROR_NOT_FOUND;
        }
        return error_wrap(err, "%s", origin);
    }
    return from_json(&service.response.body, origin, ret_credentials, err);
}
