#include "observe/failure/reason.h"

#include <string.h>

#include "base/clock.h"
#include "base/own_secrets.h"
#include "base/str.h"
#include "base/units.h"
#include "base/utf8.h"
#include "observe/failure/diagnoser.h"
#include "observe/failure/fault.h"

#define ELLIPSIS "..."

/* A launcher can take half a minute to end the other ranks. */
#define KILL_RECENT_MS (2 * MINUTE_MS)

void reason_done(struct reason *reason)
{
    buf_done(&reason->cause);
    buf_done(&reason->where);
    buf_done(&reason->notes);
    free(reason->hint);
    json_decref(reason->others);
}

void reason_put_first(struct reason *reason, const char *kind, const char *text)
{
    SCOPED(freep) char *old = buf_take(&reason->cause);
    buf_printf(&reason->cause, "%s: %s", text, old);
    reason->kind = kind;
}

static char *memory_text(const json_t *memory)
{
    struct buf text = {0};
    int64_t peak = json_get_int(memory, "PeakBytes", 0);
    int64_t limit = json_get_int(memory, "LimitBytes", 0);
    buf_add_str(&text, "out of memory");
    if (peak > 0 || limit > 0) {
        SCOPED(buf_done) struct buf sizes = {0};
        if (peak > 0) {
            buf_printf(&sizes, "peak %s", units_size(peak).text);
        }
        if (limit > 0) {
            buf_printf(&sizes, "%slimit %s", peak > 0 ? ", " : "", units_size(limit).text);
        }
        buf_printf(&text, " (%s)", buf_str(&sizes));
    }
    return buf_take(&text);
}

/* The counter is the cgroup's, which others may share, so one of ours must have been killed too. */
static void weigh_memory(struct reason *reason, const json_t *memory)
{
    SCOPED(freep) char *text = memory_text(memory);
    if ((reason->signs & SIGN_MEMORY) || (memory && (reason->signs & SIGN_KILLED) &&
                                          json_get_int(memory, "MsAgo", 0) <= KILL_RECENT_MS)) {
        reason_put_first(reason, "memory", text);
    } else if (memory) {
        SCOPED(freep)
        char *line = xasprintf("%s before the end, the kernel killed a process of the cgroup: %s",
                               units_time(json_get_int(memory, "MsAgo", 0)).text, text);
        json_array_append_new(reason->others, json_text(line));
    }
}

static char *volume_text(const json_t *volume)
{
    const char *path = json_get_str(volume, "Path");
    const char *what = json_get_bool(volume, "Shared") ? "" : "the volume of ";
    int64_t used = json_get_int(volume, "Used", 0);
    int64_t size = json_get_int(volume, "Size", 0);
    if (str_eq(json_get_str(volume, "Lacks"), "inodes")) {
        return xasprintf("%s%s ran out of inodes (%lld of %lld used)", what, path, (long long)used,
                         (long long)size);
    }
    return xasprintf("%s%s was full (%s of %s used)", what, path, units_size(used).text,
                     units_size(size).text);
}

static void weigh_volumes(struct reason *reason, const json_t *evidence)
{
    bool shared = reason->signs & SIGN_SHARED;
    bool wrote = reason->signs & SIGN_WRITE;
    bool explained = str_eq(reason->kind, "exception") || str_eq(reason->kind, "message");
    bool blamed = false;
    const json_t *volumes = json_object_get(evidence, "Volumes");
    for (size_t i = 0; i < json_array_size(volumes); i++) {
        const json_t *volume = json_array_get(volumes, i);
        SCOPED(freep) char *text = volume_text(volume);
        if (!blamed && (shared ? json_get_bool(volume, "Shared") : wrote)) {
            reason_put_first(reason, "volume", text);
            blamed = true;
            shared |= json_get_bool(volume, "Shared");
        } else if (explained && !wrote) {
            json_array_append_new(reason->others, json_text(text));
        } else {
            buf_printf(&reason->notes, "; %s", text);
        }
    }
    const json_t *memory = json_object_get(evidence, "SharedMemory");
    /* PyTorch's words for a failed posix_fallocate, after which it prints a stale errno. */
    const char *cause = buf_str(&reason->cause);
    bool refused = shared && (strstr(cause, "No space left on device") ||
                              strstr(cause, "unable to allocate shared memory"));
    if (shared && !blamed && memory) {
        SCOPED(freep)
        char *use = xasprintf("/dev/shm was %s (size %s, highest use seen %s)",
                              refused ? "too small" : "not seen full",
                              units_size(json_get_int(memory, "SizeBytes", 0)).text,
                              units_size(json_get_int(memory, "PeakBytes", 0)).text);
        if (refused) {
            reason_put_first(reason, "volume", use);
        } else {
            buf_printf(&reason->notes, "; %s", use);
        }
    }
    if (shared && (blamed || refused)) {
        str_assign(&reason->hint, "Give the job more shared memory with --shm-size, or use smaller "
                                  "batches or fewer DataLoader workers.");
    }
}

void reason_weigh(struct reason *reason, const json_t *evidence)
{
    weigh_memory(reason, json_object_get(evidence, "Memory"));
    weigh_volumes(reason, evidence);
}

static char *on_one_line(const struct buf *text)
{
    struct buf out = {0};
    SCOPED(freep) char *masked = own_secrets_mask(buf_str(text));
    utf8_repair(&out, masked, strlen(masked));
    for (size_t i = 0; i < out.len; i++) {
        if ((unsigned char)out.data[i] < ' ' || out.data[i] == '\x7f') {
            out.data[i] = ' ';
        }
    }
    return buf_take(&out);
}

json_t *reason_cut(const char *text, size_t characters)
{
    SCOPED(buf_done) struct buf whole = {0};
    SCOPED(freep) char *masked = own_secrets_mask(text);
    utf8_repair(&whole, masked, strlen(masked));
    if (utf8_count(buf_str(&whole)) > characters) {
        buf_set_len(&whole, utf8_prefix(whole.data, characters - strlen(ELLIPSIS)));
        buf_add_str(&whole, ELLIPSIS);
    }
    return json_text(buf_str(&whole));
}

/* A cause that would push the place out of the lead is broken off, and goes on after the place. */
static json_t *compose(const struct reason *reason)
{
    SCOPED(freep) char *cause = on_one_line(&reason->cause);
    SCOPED(freep) char *where = on_one_line(&reason->where);
    SCOPED(freep) char *notes = on_one_line(&reason->notes);
    size_t taken =
        strlen(DIAGNOSER_PREFIX) + MIN(utf8_count(where), DIAGNOSER_LEAD_MAX * 3 / 4) + 3;
    size_t len = strlen(cause);
    if (*where && utf8_count(cause) > DIAGNOSER_LEAD_MAX - taken) {
        len = utf8_prefix(cause, DIAGNOSER_LEAD_MAX - taken - strlen(ELLIPSIS));
        const char *space = memrchr(cause, ' ', len + 1);
        len = space && (size_t)(space - cause) > len * 3 / 4 ? (size_t)(space - cause) : len;
    }
    SCOPED(buf_done) struct buf text = {0};
    buf_printf(&text, DIAGNOSER_PREFIX "%.*s%s", (int)len, cause, cause[len] ? ELLIPSIS : "");
    if (*where) {
        buf_printf(&text, " (%s)", where);
    }
    if (cause[len]) {
        buf_printf(&text, " " ELLIPSIS "%s", str_trim(cause + len));
    }
    buf_add_str(&text, notes);
    return reason_cut(buf_str(&text), DIAGNOSER_REASON_MAX);
}

void reason_publish(const struct reason *reason, json_t *diagnosis)
{
    json_object_set_new(diagnosis, "Reason", compose(reason));
    json_object_set_new(diagnosis, "Cause",
                        reason_cut(buf_str(&reason->cause), FAULT_CAUSE_MAX_BYTES));
    json_set_str(diagnosis, "Kind", reason->kind);
    json_set_str(diagnosis, "Hint", reason->hint);
    json_object_set(diagnosis, "Others", reason->others);
}

json_t *reason_save(const struct reason *reason)
{
    json_t *saved = json_pack("{ss si so}", "Kind", reason->kind, "Signs", (int)reason->signs,
                              "Others", json_copy(reason->others));
    json_set_str(saved, "Cause", buf_str(&reason->cause));
    json_set_str(saved, "Where", buf_str(&reason->where));
    json_set_str(saved, "Notes", buf_str(&reason->notes));
    json_set_str(saved, "Hint", reason->hint);
    return saved;
}

struct reason reason_load(const json_t *saved)
{
    struct reason reason = {
        .kind = json_get_str(saved, "Kind"),
        .signs = (unsigned)json_get_int(saved, "Signs", 0),
        .hint = xstrdup(json_get_str(saved, "Hint")),
        .others = json_array(),
    };
    json_array_extend(reason.others, json_object_get(saved, "Others"));
    buf_add_str(&reason.cause, json_get_str(saved, "Cause") ?: "");
    buf_add_str(&reason.where, json_get_str(saved, "Where") ?: "");
    buf_add_str(&reason.notes, json_get_str(saved, "Notes") ?: "");
    return reason;
}
