#include "spec/events.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/mem.h"
#include "base/str.h"

enum {
    EVENT_MAX_BYTES = 1024 * 1024,
    RESERVE_BYTES = 64 * 1024, /* allocated ahead, so that a full disk can still be reported */
};

static const char *const outcome_names[] = {
    [OUTCOME_COMPLETED] = "Completed",
    [OUTCOME_STOPPED] = "Stopped",
    [OUTCOME_INTERRUPTED] = "Interrupted",
    [OUTCOME_FAILED] = "Failed",
    [OUTCOME_FATAL] = "Fatal",
    [OUTCOME_LOST] = "Lost",
};

bool events_command_stops(enum command command)
{
    return command == COMMAND_STOP || command == COMMAND_KILL || command == COMMAND_CUT;
}

json_t *outcome_to_json(const struct outcome *outcome)
{
    json_t *json = json_pack("{ss si sb}", "Outcome", outcome_names[outcome->kind], "ExitCode",
                             outcome->exit_code, "ModelStored", outcome->model_stored);
    json_object_set_new(json, "ForPeer", json_boolean(outcome->for_peer));
    json_set_str(json, "Reason", outcome->reason);
    json_set_str(json, "StoreFailure", outcome->store_failure);
    return json;
}

void outcome_from_json(const json_t *event, struct outcome *ret_outcome)
{
    enum outcome_kind kind = OUTCOME_COMPLETED;
    while (kind < OUTCOME_LOST && !str_eq(outcome_names[kind], json_get_str(event, "Outcome"))) {
        kind++;
    }
    *ret_outcome = (struct outcome){
        .kind = kind,
        .exit_code = (int)json_get_int(event, "ExitCode", 0),
        .reason = xstrdup(json_get_str(event, "Reason")),
        .store_failure = xstrdup(json_get_str(event, "StoreFailure")),
        .model_stored = json_get_bool(event, "ModelStored"),
        .for_peer = json_get_bool(event, "ForPeer"),
    };
}

void outcome_done(struct outcome *outcome)
{
    free(outcome->reason);
    free(outcome->store_failure);
    *outcome = (struct outcome){0};
}

bool events_open(const char *path, struct events *ret_events, struct error *err)
{
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0) {
        return error_errno(err, errno, "open %s", path);
    }
    *ret_events = (struct events){.fd = fd};
    return true;
}

void events_done(struct events *events)
{
    fd_close(&events->fd);
}

/* A line without its end is being written, or its writer died; the next writer overwrites it.
 * One that a power cut has damaged is passed over, or the attempt could never be salvaged. */
bool events_read(struct events *events, events_visitor *visit, void *arg, struct error *err)
{
    SCOPED(freep) char *chunk = xmalloc(EVENT_MAX_BYTES);
    for (int64_t start = -1; start < events->offset;) {
        start = events->offset;
        ssize_t n = pread(events->fd, chunk, EVENT_MAX_BYTES, start);
        if (n < 0) {
            return error_errno(err, errno, "read the agent's events");
        }
        for (char *line = chunk, *end; (end = memchr(line, '\n', (size_t)(chunk + n - line)));
             line = end + 1) {
            SCOPED_JSON json_t *event = NULL;
            struct error damaged;
            events->offset += end + 1 - line;
            events->count++;
            if (json_parse(line, (size_t)(end - line), &event, &damaged) && visit) {
                visit(event, arg);
            }
        }
    }
    return true;
}

bool events_follow(const char *path, int64_t *offset, events_visitor *visit, void *arg,
                   struct error *err)
{
    SCOPED(events_done) struct events events = {open(path, O_RDONLY | O_CLOEXEC), *offset, 0};
    struct stat st;
    if (events.fd < 0 || fstat(events.fd, &st) < 0) {
        return errno == ENOENT || error_errno(err, errno, "open %s", path);
    }
    bool ok = st.st_size <= *offset || events_read(&events, visit, arg, err);
    *offset = events.offset;
    return ok;
}

bool events_append(struct events *events, const char *type, json_t *fields, struct error *err)
{
    SCOPED_JSON json_t *event = json_pack("{sI sI ss}", "Number", (json_int_t)events->count + 1,
                                          "TimeMs", (json_int_t)clock_wall_ms(), "Type", type);
    json_object_update_new(event, fields);
    SCOPED(freep) char *line = json_compact(event);
    size_t len = strlen(line);
    if (len >= EVENT_MAX_BYTES) {
        return error_set(err, ERROR_INVALID, "a %s event is too large to record", type);
    }
    line[len++] = '\n';
    fallocate(events->fd, FALLOC_FL_KEEP_SIZE, events->offset, RESERVE_BYTES);
    if (!fd_pwrite_all(events->fd, line, len, events->offset, err)) {
        return error_wrap(err, "record a %s event", type);
    }
    events->offset += (int64_t)len;
    events->count++;
    return true;
}
