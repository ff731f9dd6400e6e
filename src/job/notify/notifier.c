#include "job/notify/notifier.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/own_secrets.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "base/utf8.h"
#include "base/vec.h"
#include "http/http.h"
#include "spec/spec.h"
#include "sys/proc.h"

#define COMMAND_TIMEOUT_MS (30 * SECOND_MS)
#define WEBHOOK_TIMEOUT_MS (10 * SECOND_MS)
#define WEBHOOK_PAUSE_MS SECOND_MS

enum { MAX_TARGETS = 8, MAX_WAITING = 16, WEBHOOK_TRIES = 3, WORDS_MAX = 200 };

/* Each has a queue of its own, so that one that hangs holds up no other. */
struct target {
    struct notifier *notifier;
    const json_t *given; /* a URL, or a command's words */
    struct strv waiting;
    char *sending; /* with the rest below, the worker's while it is set */
    int64_t deadline_ms;
    bool ok;
    struct error error;
};

struct notifier {
    struct loop *loop;
    struct target targets[MAX_TARGETS];
    size_t count;
    size_t busy;
    bool draining;
    struct strv private; /* variables that only the programs get */
};

/* The program is looked up now, since a later keeper may have another PATH. */
static bool parse_target(const char *text, json_t *targets, struct error *err)
{
    if (!utf8_valid(text, strlen(text))) {
        return error_set(err, ERROR_INVALID, "a target is not UTF-8");
    }
    if (str_starts(text, "http://") || str_starts(text, "https://")) {
        json_array_append_new(targets, json_string(text));
        return http_url_is_valid(text) ||
               error_set(err, ERROR_INVALID,
                         "a URL is malformed; check its host and port, and write a space as %%20");
    }
    SCOPED(strv_done) struct strv words = {0};
    strv_split(&words, text, fs_is_file(text) ? "" : " \t");
    const char *name = words.len > 0 ? words.items[0] : "";
    SCOPED(freep) char *found = strchr(name, '/') ? xstrdup(name) : proc_which(name, NULL);
    if (!found || !fs_is_file(found) || access(found, X_OK) < 0) {
        return error_set(err, ERROR_INVALID,
                         "'%s' is neither an http(s) URL nor a program that you can run", name);
    }
    SCOPED(freep) char *program = path_absolute(found);
    json_t *command = json_from_strings(words.items);
    json_array_set_new(command, 0, json_text(program));
    json_array_append_new(targets, command);
    return true;
}

bool notifier_choose(const struct strv *given, json_t *settings, struct error *err)
{
    SCOPED_JSON json_t *targets = json_array();
    const char *variable = getenv(NOTIFIER_VARIABLE);
    VEC_EACH(text, given) {
        if (!parse_target(*text, targets, err)) {
            return error_wrap(err, "--notify");
        }
    }
    if (!str_empty(variable) && !strv_has(given, variable) &&
        !parse_target(variable, targets, err)) {
        return error_wrap(err, NOTIFIER_VARIABLE);
    }
    if (json_array_size(targets) > MAX_TARGETS) {
        return error_set(err, ERROR_INVALID, "--notify can be given up to %d times", MAX_TARGETS);
    }
    if (json_array_size(targets) > 0) {
        json_object_set(settings, SETTING_NOTIFY, targets);
    }
    return true;
}

/* Its last line, up to any URL: tools such as wget repeat theirs, and others read the job's log. */
static char *complaint(struct buf *errors)
{
    buf_add_char(errors, '\n');
    char *text = str_trim(errors->data);
    char *line = strrchr(text, '\n') ?: text;
    char *url = strstr(line, "://");
    if (url) {
        memset(url, '.', 3);
        url[3] = '\0';
    }
    SCOPED(freep) char *masked = own_secrets_mask(str_trim(line));
    return utf8_printable(masked);
}

static bool run_command(const struct target *target, struct error *err)
{
    SCOPED(strv_done) struct strv argv = {0};
    json_to_strings(target->given, &argv);
    SCOPED(fd_close) int input = memfd_create("notification", MFD_CLOEXEC);
    if (input < 0) {
        return error_errno(err, errno, "hold the message");
    }
    SCOPED(proc_capture_done) struct proc_capture child = {0};
    SCOPED(strv_done) struct strv env = {0};
    strv_extend(&env, environ);
    strv_extend(&env, target->notifier->private.items);
    const struct proc_options options = {
        .argv = argv.items, .env = env.items, .fds = &input, .fd_count = 1};
    if (!fd_pwrite_all(input, target->sending, strlen(target->sending), 0, err) ||
        !proc_capture(&options, COMMAND_TIMEOUT_MS, MIB, &child, err)) {
        return false;
    }
    SCOPED(freep) char *status = proc_status_text(child.status);
    SCOPED(freep) char *words = complaint(&child.errors);
    return child.status.code == 0 ||
           error_set(err, ERROR_SYSTEM, "%s %s%s%.*s", argv.items[0], status, *words ? ": " : "",
                     (int)utf8_prefix(words, WORDS_MAX), words);
}

static bool is_in_time(void *arg, const struct http_pulse *pulse, struct error *err)
{
    (void)pulse;
    return clock_now_ms() < ((const struct target *)arg)->deadline_ms ||
           error_set(err, ERROR_TRANSIENT, "no answer within %s",
                     units_time(WEBHOOK_TIMEOUT_MS).text);
}

static bool post_once(struct target *target, struct http_client *client, struct error *err)
{
    SCOPED(strv_done) struct strv headers = {0};
    strv_add(&headers, "content-type: application/json");
    const struct http_request request = {
        .method = "POST",
        .url = json_string_value(target->given),
        .headers = &headers,
        .not_aws = true,
        .silence_ms = WEBHOOK_TIMEOUT_MS,
        .limit = MIB,
        .body = target->sending,
        .body_len = (int64_t)strlen(target->sending),
        .watch = is_in_time,
        .arg = target,
    };
    target->deadline_ms = clock_now_ms() + WEBHOOK_TIMEOUT_MS;
    SCOPED(http_response_done) struct http_response response = {0};
    if (!http_send(client, &request, &response, err)) {
        return false;
    }
    bool may_pass = response.status >= 500 || response.status == 429;
    return response.status / 100 == 2 || error_set(err, may_pass ? ERROR_TRANSIENT : ERROR_DENIED,
                                                   "HTTP status %d", response.status);
}

/* The URL's path is often its secret, so only the host is ever named. */
static bool post(struct target *target, struct error *err)
{
    SCOPED(http_client_freep) struct http_client *client = http_client_new(NULL);
    for (int tries = 1; !post_once(target, client, err); tries++) {
        if (err->kind != ERROR_TRANSIENT || tries == WEBHOOK_TRIES) {
            SCOPED(freep) char *host = http_url_host(json_string_value(target->given));
            return error_wrap(err, "the webhook at %s", host);
        }
        clock_sleep_ms(WEBHOOK_PAUSE_MS * tries);
    }
    return true;
}

static void deliver(void *arg)
{
    struct target *target = arg;
    target->ok = json_is_string(target->given) ? post(target, &target->error)
                                               : run_command(target, &target->error);
}

static char *take_oldest(struct strv *queue)
{
    char *oldest = queue->items[0];
    memmove(queue->items, queue->items + 1, queue->len-- * sizeof(*queue->items));
    return oldest;
}

static void on_delivered(void *arg);

static void send_next(struct target *target)
{
    if (!target->sending && target->waiting.len > 0) {
        target->sending = take_oldest(&target->waiting);
        target->notifier->busy++;
        loop_task(target->notifier->loop, deliver, on_delivered, target);
    }
}

static void on_delivered(void *arg)
{
    struct target *target = arg;
    struct notifier *notifier = target->notifier;
    if (!target->ok) {
        log_warning("a notification was not delivered: %s", target->error.text);
    }
    free(TAKE(target->sending));
    notifier->busy--;
    send_next(target);
    if (notifier->draining && notifier->busy == 0) {
        loop_quit(notifier->loop);
    }
}

static void take_private_variables(struct strv *private)
{
    for (char **item = environ; *item; item++) {
        const char *variable = str_after(*item, NOTIFIER_PRIVATE_PREFIX);
        if (variable) {
            strv_add(private, variable);
        }
    }
    VEC_EACH(variable, private) {
        SCOPED(freep)
        char *name =
            xasprintf(NOTIFIER_PRIVATE_PREFIX "%.*s", (int)strcspn(*variable, "="), *variable);
        unsetenv(name);
    }
    own_secrets_learn_words(private->items);
}

struct notifier *notifier_new(struct loop *loop, const json_t *targets)
{
    if (json_array_size(targets) == 0) {
        return NULL;
    }
    struct notifier *notifier = xcalloc(1, sizeof(*notifier));
    notifier->loop = loop;
    take_private_variables(&notifier->private);
    notifier->count = MIN(json_array_size(targets), (size_t)MAX_TARGETS);
    for (size_t i = 0; i < notifier->count; i++) {
        notifier->targets[i].notifier = notifier;
        notifier->targets[i].given = json_array_get(targets, i);
    }
    return notifier;
}

void notifier_send(struct notifier *notifier, const json_t *message)
{
    SCOPED_JSON json_t *masked = own_secrets_mask_json(message);
    SCOPED(freep)
    char *text = mem_checked(json_dumps(masked, JSON_COMPACT | JSON_REAL_PRECISION(15)));
    for (size_t i = 0; notifier && i < notifier->count; i++) {
        struct target *target = &notifier->targets[i];
        if (target->waiting.len == MAX_WAITING) {
            log_warning("a notification was dropped, as %d newer ones are waiting", MAX_WAITING);
            free(take_oldest(&target->waiting));
        }
        strv_addf(&target->waiting, "%s\n", text);
        send_next(target);
    }
}

void notifier_drain(struct notifier *notifier)
{
    while (notifier && notifier->busy > 0) {
        notifier->draining = true;
        loop_run(notifier->loop);
    }
}

void notifier_free(struct notifier *notifier)
{
    if (!notifier) {
        return;
    }
    notifier_drain(notifier);
    for (size_t i = 0; i < notifier->count; i++) {
        strv_done(&notifier->targets[i].waiting);
    }
    strv_done(&notifier->private);
    free(notifier);
}
