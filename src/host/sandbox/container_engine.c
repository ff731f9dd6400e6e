#include "host/sandbox/container_engine.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pty.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/map.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "base/vec.h"
#include "sys/proc.h"

#define QUERY_TIMEOUT_MS MINUTE_MS
/* Without an overlay file system, making or removing a container copies the whole image. */
#define ACTION_TIMEOUT_MS (10 * MINUTE_MS)
#define ANSWER_MAX_BYTES (16 * MIB)

enum { PULL_POLL_MS = 50, PULL_LINE_MAX_BYTES = 800, PULL_MAX_LINES = 10000 };

static const char *without_prefix(const char *words)
{
    return str_after(words, "Error: ") ?: str_after(words, "Error response from daemon: ") ?: words;
}

/* Warnings come before the cause, and Docker's pointer to its --help after it. */
static char *last_words(const char *errors)
{
    SCOPED(strv_done) struct strv lines = {0};
    strv_split(&lines, errors, "\n");
    while (lines.len > 0 && strstr(lines.items[lines.len - 1], " --help'")) {
        free(lines.items[--lines.len]);
    }
    const char *line = lines.len > 0 ? lines.items[lines.len - 1] : NULL;
    return line ? xstrdup(without_prefix(str_after(line, "docker: ") ?: line)) : NULL;
}

static bool refuse(const char *engine, const char *verb, const char *words,
                   struct proc_status status, struct error *err)
{
    SCOPED(freep) char *how = proc_status_text(status);
    return error_set(err, ERROR_SYSTEM, "%s %s: %s", path_base(engine), verb,
                     str_empty(words) ? how : words);
}

static bool ask(const char *engine, char *const *arguments, int64_t timeout_ms, struct buf *answer,
                struct error *err)
{
    SCOPED(strv_done) struct strv argv = {0};
    strv_add(&argv, engine);
    strv_extend(&argv, arguments);
    SCOPED(proc_capture_done) struct proc_capture child = {0};
    const struct proc_options options = {.argv = argv.items, .cwd = "/", .only_these_fds = true};
    if (!proc_capture(&options, timeout_ms, ANSWER_MAX_BYTES, &child, err)) {
        return false;
    }
    if (child.status.code != 0) {
        SCOPED(freep) char *words = last_words(buf_str(&child.errors));
        return refuse(engine, arguments[0], words, child.status, err);
    }
    if (answer) {
        /* `logs` answers on the stream that the container used. */
        buf_add_str(answer, buf_str(str_eq(arguments[0], "logs") ? &child.errors : &child.out));
    }
    return true;
}

bool container_engine_ask(const char *engine, char *const *arguments, struct buf *answer,
                          struct error *err)
{
    return ask(engine, arguments, ACTION_TIMEOUT_MS, answer, err);
}

bool container_engine_inspect(const char *engine, const char *image, json_t **ret_image,
                              struct error *err)
{
    SCOPED(buf_done) struct buf answer = {0};
    SCOPED_JSON json_t *list = NULL;
    if (!ask(engine, (char *[]){"image", "inspect", "--", (char *)image, NULL}, QUERY_TIMEOUT_MS,
             &answer, err) ||
        !json_parse(buf_str(&answer), answer.len, &list, err)) {
        return false;
    }
    const json_t *found = json_array_get(list, 0);
    if (!json_get_str(found, "Id")) {
        return error_set(err, ERROR_NOT_FOUND, "%s does not know the image %s", engine, image);
    }
    const json_t *config = json_object_get(found, "Config");
    *ret_image = json_pack("{ss sO* sO* sO* sO*}", "Id", json_get_str(found, "Id"), "User",
                           json_object_get(config, "User"), "Env", json_object_get(config, "Env"),
                           "Entrypoint", json_object_get(config, "Entrypoint"), "Cmd",
                           json_object_get(config, "Cmd"));
    return true;
}

bool container_engine_is_podman(const char *engine)
{
    return strstr(path_base(engine), "podman");
}

struct container_engine_mode container_engine_mode(const char *engine)
{
    if (container_engine_is_podman(engine)) {
        return (struct container_engine_mode){.is_rootless = geteuid() != 0};
    }
    SCOPED(buf_done) struct buf answer = {0};
    struct error unknown;
    ask(engine, (char *[]){"info", "--format={{json .SecurityOptions}}", NULL}, QUERY_TIMEOUT_MS,
        &answer, &unknown);
    return (struct container_engine_mode){strstr(buf_str(&answer), "name=rootless"),
                                          strstr(buf_str(&answer), "name=userns")};
}

static bool list_installed(struct strv *engines, struct error *err)
{
    const char *chosen = getenv("SPOTTER_ENGINE");
    if (str_eq(chosen, "none")) {
        return error_set(err, ERROR_NOT_FOUND, "SPOTTER_ENGINE is none; unset it");
    }
    const char *const *names = str_empty(chosen) ? (const char *[]){"podman", "docker", NULL}
                                                 : (const char *[]){chosen, NULL};
    for (; *names; names++) {
        char *path = strchr(*names, '/') ? path_absolute(*names) : proc_which(*names, NULL);
        if (path) {
            strv_add_owned(engines, path);
        }
    }
    if (engines->len > 0) {
        return true;
    }
    return str_empty(chosen)
               ? error_set(err, ERROR_NOT_FOUND,
                           "PATH has neither podman nor docker; install one (on Debian: apt "
                           "install podman)")
               : error_set(err, ERROR_NOT_FOUND,
                           "SPOTTER_ENGINE names %s, which is not on PATH; use podman or docker",
                           chosen);
}

static const char *first_with_image(const struct strv *engines, const char *image)
{
    VEC_EACH(engine, engines) {
        SCOPED_JSON json_t *found = NULL;
        struct error absent;
        if (image && container_engine_inspect(*engine, image, &found, &absent)) {
            return *engine;
        }
    }
    return NULL;
}

bool container_engine_find(const char *image, char **ret_engine, struct error *err)
{
    SCOPED(strv_done) struct strv engines = {0};
    if (!list_installed(&engines, err)) {
        return false;
    }
    const char *found = first_with_image(&engines, image);
    for (size_t i = 0; !found && i < engines.len; i++) {
        if (ask(engines.items[i], (char *[]){"ps", "--quiet", NULL}, QUERY_TIMEOUT_MS, NULL, err)) {
            found = engines.items[i];
        }
    }
    if (found) {
        *ret_engine = xstrdup(found);
    }
    return found != NULL;
}

bool container_has_image(const char *image)
{
    SCOPED(strv_done) struct strv engines = {0};
    struct error absent;
    return list_installed(&engines, &absent) && first_with_image(&engines, image);
}

/* Only on a terminal do the engines show the bytes of a layer arriving. Podman redraws its bars
 * even while nothing does, so only a line that is new counts as progress. */
struct pull {
    struct progress *progress;
    struct map seen;
    struct buf line;
    struct buf last;
    bool in_escape;
};

static void pull_done(struct pull *pull)
{
    map_done(&pull->seen);
    buf_done(&pull->line);
    buf_done(&pull->last);
}

static void end_line(struct pull *pull)
{
    if (pull->seen.len >= PULL_MAX_LINES) {
        map_done(&pull->seen);
    }
    if (!map_has(&pull->seen, pull->line.data)) {
        map_put(&pull->seen, pull->line.data, NULL);
        progress_touch(pull->progress);
    }
    buf_done(&pull->last);
    pull->last = TAKE_AND_SET(pull->line, (struct buf){0});
}

static void take_byte(struct pull *pull, char c)
{
    if (pull->in_escape || c == '\x1b') {
        pull->in_escape = c < '@' || c == '[';
    } else if (c != '\n' && c != '\r' && pull->line.len < PULL_LINE_MAX_BYTES) {
        buf_add_char(&pull->line, c);
    } else if ((c == '\n' || c == '\r') && pull->line.len > 0) {
        end_line(pull);
    }
}

/* Returns whether there was anything to read. */
static bool read_terminal(struct pull *pull, int terminal, int wait_ms)
{
    char chunk[4096];
    bool ready = poll(&(struct pollfd){.fd = terminal, .events = POLLIN}, 1, wait_ms) > 0;
    ssize_t len = ready ? read(terminal, chunk, sizeof(chunk)) : 0;
    for (ssize_t i = 0; i < len; i++) {
        take_byte(pull, chunk[i]);
    }
    return len > 0;
}

bool container_engine_pull(const char *engine, const char *image, struct progress *progress,
                           struct error *err)
{
    SCOPED(fd_close) int terminal = -1;
    SCOPED(fd_close) int screen = -1;
    if (openpty(&terminal, &screen, NULL, NULL, &(struct winsize){.ws_row = 500, .ws_col = 200})) {
        return error_errno(err, errno, "open a terminal for %s", engine);
    }
    const int fds[] = {-1, screen, screen};
    const struct proc_options options = {
        .argv = (char *[]){(char *)engine, "pull", "--", (char *)image, NULL},
        .fds = fds,
        .fd_count = ARRAY_LEN(fds),
        .only_these_fds = true,
        .new_session = true,
        .death_signal = SIGKILL,
    };
    pid_t pid;
    if (!proc_spawn(&options, &pid, err)) {
        return false;
    }
    SCOPED(pull_done) struct pull pull = {.progress = progress};
    struct proc_status status;
    progress_touch(progress);
    while (!proc_ended(pid, &status)) {
        read_terminal(&pull, terminal, PULL_POLL_MS);
        if (!progress_check(progress, err)) {
            kill(-pid, SIGKILL);
            proc_forget(pid);
            return err->kind == ERROR_TRANSIENT &&
                   error_set(err, ERROR_TRANSIENT,
                             "%s pull made no progress for %s; pull it by hand, or raise "
                             "--upload-timeout",
                             path_base(engine), units_time(progress->idle_timeout_ms).text);
        }
    }
    while (read_terminal(&pull, terminal, PULL_POLL_MS)) {
    }
    return status.code == 0 ||
           refuse(engine, "pull", without_prefix(buf_str(&pull.last)), status, err);
}
