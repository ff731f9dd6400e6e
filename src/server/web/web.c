#include "server/web/web.h"

#include <string.h>

#include "base/str.h"
#include "http/http.h"
#include "server/web/web_api.h"
#include "server/web/web_auth.h"

#define API_PATH WEB_ROOT "/api"

/* With Trusted Types and no policy, the browser refuses to parse any string as markup. */
static char *const safety_headers[] = {
    ("Content-Security-Policy: default-src 'none'; script-src 'self'; style-src 'self'; "
     "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
     "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"),
    "Cross-Origin-Opener-Policy: same-origin",
    "Cross-Origin-Resource-Policy: same-origin",
    "X-Content-Type-Options: nosniff",
    "Referrer-Policy: same-origin",
    "Cache-Control: no-store",
    NULL,
};

bool web_claims(const struct exchange *exchange)
{
    /* A proxy in front may have a password of its own. */
    const char *authorization = http_header(&exchange->headers, "authorization") ?: "";
    return (str_eq(exchange->path, WEB_ROOT) || str_starts(exchange->path, WEB_ROOT "/")) &&
           !str_starts(authorization, "AWS");
}

static void reply_text(struct exchange *exchange, int status, const char *type, const char *text)
{
    exchange->reply.status = status;
    strv_addf(&exchange->reply.headers, "Content-Type: %s; charset=utf-8", type);
    buf_add_str(&exchange->reply.body, text);
}

/* JSON for the page's script, and words for a person. */
static void refuse(struct exchange *exchange, int status, const char *code, const char *message)
{
    if (str_eq(exchange->path, API_PATH)) {
        json_protocol_refuse(exchange, status, code, message);
    } else {
        reply_text(exchange, status, "text/plain", message);
    }
}

static void begin(struct exchange *exchange)
{
    strv_extend(&exchange->reply.headers, safety_headers);
    bool is_call = str_eq(exchange->path, API_PATH);
    const char *method = is_call ? "POST" : "GET";
    struct error err;
    if (!web_auth_check_site(exchange->config, &exchange->headers, &err)) {
        refuse(exchange, 403, "Forbidden", err.text);
    } else if (!str_eq(exchange->method, method)) {
        strv_addf(&exchange->reply.headers, "Allow: %s", method);
        refuse(exchange, 405, "MethodNotAllowed", "that method is not allowed here");
    } else if (is_call && !web_auth_is_signed_in(exchange->config, &exchange->headers)) {
        refuse(exchange, 403, "SignedOut", "open the link that 'spotter serve' printed");
    }
}

static void answer_call(struct exchange *exchange)
{
    static const struct operation operations[] = {
        {"ListJobs", .run = web_list_read},
        {"DescribeJob", .run = web_jobs_describe},
        {"StopJob", .run = web_jobs_stop},
        {"ReadLog", .run = web_log_read},
        {"ReadCharts", .run = web_charts_read},
        {"ListFiles", .run = web_download_list},
        {"LinkFile", .run = web_download_link},
        {"ListSaves", .run = web_jobs_list_saves},
        {"ReadTrials", .run = web_trials_read},
        {"ListExecutions", .run = web_executions_list},
        {"ReadExecution", .run = web_executions_read},
        {0},
    };
    static const struct json_api api = {&service_web, "Web.",     operations,
                                        "Invalid",    "NotFound", "Conflict"};
    json_protocol_answer(exchange, &api);
}

static const char *type_of(const char *name)
{
    return str_ends(name, ".js")    ? "text/javascript"
           : str_ends(name, ".css") ? "text/css"
           : str_ends(name, ".svg") ? "image/svg+xml"
                                    : "text/html";
}

static void answer_file(struct exchange *exchange, const char *name)
{
    for (const struct web_file *file = web_files; file->name; file++) {
        if (str_eq(file->name, name)) {
            reply_text(exchange, 200, type_of(name), file->text);
            return;
        }
    }
    refuse(exchange, 404, "NotFound", "there is no such page");
}

static void answer(struct exchange *exchange)
{
    const char *name = str_after(exchange->path, WEB_ROOT "/");
    const char *ticket = str_after(exchange->path, WEB_DOWNLOADS);
    struct error err;
    if (!name) {
        exchange->reply.status = 302;
        strv_add(&exchange->reply.headers, "Location: " WEB_ROOT "/");
    } else if (str_eq(exchange->path, API_PATH)) {
        answer_call(exchange);
    } else if (!ticket) {
        answer_file(exchange, *name ? name : "index.html");
    } else if (!web_download_answer(exchange, ticket, &err)) {
        int status = err.kind == ERROR_DENIED                                   ? 403
                     : err.kind == ERROR_NOT_FOUND || err.kind == ERROR_INVALID ? 404
                                                                                : 500;
        reply_text(exchange, status, "text/plain", err.text);
    }
}

const struct service service_web = {"web", .begin = begin, .answer = answer,
                                    .release = web_download_release, .refuse = refuse};
