#include "observe/failure/reason.h"

#include <string.h>

#include "base/clock.h"
#include "base/str.h"
#include "base/units.h"
#include "base/utf8.h"
#include "observe/failure/diagnoser.h"
#include "observe/failure/fault.h"

#define ELLIPSIS "..."

/* A launcher can take half a minute to end the other ranks. */
#define KILL_RECENT_MS (2 * MINUTE_MS)

void phrase_done(struct phrase *phrase)
{
    buf_done(&phrase->cause);
    buf_done(&phrase->where);
    buf_done(&phrase->notes);
    free(phrase->hint);
    json_decref(phrase->others);
}

void phrase_put_first(struct phrase *phrase, const char *kind, const char *text)
{
    SCOPED(freep) char *old = buf_take(&phrase->cause);
    buf_printf(&phrase->cause, "%s: %s", text, old);
    phrase->kind = kind;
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
static void weigh_memory(struct phrase *phrase, const json_t *memory)
{
    SCOPED(freep) char *text = memory_text(memory);
    if ((phrase->signs & SIGN_MEMORY) || (memory && (phrase->signs & SIGN_KILLED) &&
                                          json_get_int(memory, "MsAgo", 0) <= KILL_RECENT_MS)) {
        phrase_put_first(phrase, "memory", text);
    } else if (memory) {
        SCOPED(freep)
        char *line = xasprintf("%s before the end, the kernel killed a process of the cgroup: %s",
                               units_time(json_get_int(memory, "MsAgo", 0)).text, text);
        json_array_append_new(phrase->others, json_text(line));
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

static void weigh_volumes(struct phrase *phrase, const json_t *evidence)
{
    bool shared = phrase->signs & SIGN_SHARED;
    bool wrote = phrase->signs & SIGN_WRITE;
    bool explained = str_eq(phrase->kind, "exception") || str_eq(phrase->kind, "message");
    bool blamed = false;
    const json_t *volumes = json_object_get(evidence, "Volumes");
    for (size_t i = 0; i < json_array_size(volumes); i++) {
        const json_t *volume = json_array_get(volumes, i);
        SCOPED(freep) char *text = volume_text(volume);
        if (!blamed && (shared ? json_get_bool(volume, "Shared") : wrote)) {
            phrase_put_first(phrase, "volume", text);
            blamed = true;
            shared |= json_get_bool(volume, "Shared");
        } else if (explained && !wrote) {
            json_array_append_new(phrase->others, json_text(text));
        } else {
            buf_printf(&phrase->notes, "; %s", text);
        }
    }
    const json_t *memory = json_object_get(evidence, "SharedMemory");
    /* PyTorch's words for a failed posix_fallocate, after which it prints a stale errno. */
    const char *cause = buf_str(&phrase->cause);
    bool refused = shared && (strstr(cause, "No space left on device") ||
                              strstr(cause, "unable to allocate shared memory"));
    if (shared && !blamed && memory) {
        SCOPED(freep)
        char *use = xasprintf("/dev/shm was %s (size %s, highest use seen %s)",
                              refused ? "too small" : "not seen full",
                              units_size(json_get_int(memory, "SizeBytes", 0)).text,
                              units_size(json_get_int(memory, "PeakBytes", 0)).text);
        if (refused) {
            phrase_put_first(phrase, "volume", use);
        } else {
            buf_printf(&phrase->notes, "; %s", use);
        }
    }
    if (shared && (blamed || refused)) {
        str_assign(&phrase->hint, "Give the job more shared memory with --shm-size, or use smaller "
                                  "batches or fewer DataLoader workers.");
    }
}

void phrase_weigh(struct phrase *phrase, const json_t *evidence)
{
    weigh_memory(phrase, json_object_get(evidence, "Memory"));
    weigh_volumes(phrase, evidence);
}

static char *on_one_line(const struct buf *text)
{
    struct buf out = {0};
    utf8_repair(&out, buf_str(text), text->len);
    for (size_t i = 0; i < out.len; i++) {
        if ((unsigned char)out.data[i] < ' ' || out.data[i] == '\x7f') {
            out.data[i] = ' ';
        }
    }
    return buf_take(&out);
}

json_t *phrase_cut(const char *text, size_t characters)
{
    SCOPED(buf_done) struct buf whole = {0};
    utf8_repair(&whole, text, strlen(text));
    if (utf8_count(buf_str(&whole)) > characters) {
        buf_set_len(&whole, utf8_prefix(whole.data, characters - strlen(ELLIPSIS)));
        buf_add_str(&whole, ELLIPSIS);
    }
    return json_text(buf_str(&whole));
}

/* A cause that would push the place out of the lead is broken off, and goes on after the place. */
static json_t *compose(const struct phrase *phrase)
{
    SCOPED(freep) char *cause = on_one_line(&phrase->cause);
    SCOPED(freep) char *where = on_one_line(&phrase->where);
    SCOPED(freep) char *notes = on_one_line(&phrase->notes);
    size_t taken =
        strlen(DIAGNOSER_PREFIX) + MIN(utf8_count(where), DIAGNOSER_LEAD_MAX * 3 / 4) + 3;
    size_t len = strlen(cause);
    if (*where && utf8_count(cause) > DIAGNOSER_LEAD_MAX - taken) {
        len = utf8_prefix(cause, DIAGNOSER_LEAD_MAX - taken - strlen(ELLIPSIS));
        const char *space = memrchr(cause, ' ', len + 1);
        len = space && (size_t)(space - cause) > len * 3 / 4 ? (size_t)(space - cause) : len;
    }
    SCOPED(buf_done) struct buf reason = {0};
    buf_printf(&reason, DIAGNOSER_PREFIX "%.*s%s", (int)len, cause, cause[len] ? ELLIPSIS : "");
    if (*where) {
        buf_printf(&reason, " (%s)", where);
    }
    if (cause[len]) {
        buf_printf(&reason, " " ELLIPSIS "%s", str_trim(cause + len));
    }
    buf_add_str(&reason, notes);
    return phrase_cut(buf_str(&reason), DIAGNOSER_REASON_MAX);
}

void phrase_publish(const struct phrase *phrase, json_t *diagnosis)
{
    json_object_set_new(diagnosis, "Reason", compose(phrase));
    json_object_set_new(diagnosis, "Cause",
                        phrase_cut(buf_str(&phrase->cause), FAULT_CAUSE_MAX_BYTES));
    json_set_str(diagnosis, "Kind", phrase->kind);
    json_set_str(diagnosis, "Hint", phrase->hint);
    json_object_set(diagnosis, "Others", phrase->others);
}

json_t *phrase_save(const struct phrase *phrase)
{
    json_t *saved = json_pack("{ss si so}", "Kind", phrase->kind, "Signs", (int)phrase->signs,
                              "Others", json_copy(phrase->others));
    json_set_str(saved, "Cause", buf_str(&phrase->cause));
    json_set_str(saved, "Where", buf_str(&phrase->where));
    json_set_str(saved, "Notes", buf_str(&phrase->notes));
    json_set_str(saved, "Hint", phrase->hint);
    return saved;
}

struct phrase phrase_load(const json_t *saved)
{
    struct phrase phrase = {
        .kind = json_get_str(saved, "Kind"),
        .signs = (unsigned)json_get_int(saved, "Signs", 0),
        .hint = xstrdup(json_get_str(saved, "Hint")),
        .others = json_array(),
    };
    json_array_extend(phrase.others, json_object_get(saved, "Others"));
    buf_add_str(&phrase.cause, json_get_str(saved, "Cause") ?: "");
    buf_add_str(&phrase.where, json_get_str(saved, "Where") ?: "");
    buf_add_str(&phrase.notes, json_get_str(saved, "Notes") ?: "");
    return phrase;
}
