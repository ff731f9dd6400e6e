#include "observe/stack/python_stacks.h"

#include <inttypes.h>

#include "base/units.h"
#include "base/vec.h"
#include "observe/stack/python_lines.h"

#define LINE_TABLE_MAX_BYTES (1 * MIB)

enum {
    INTERPRETERS_MAX = 64,
    LISTED_THREADS_MAX = 4096,
    DEPTH_MAX = 1024 + PYTHON_STACKS_FRAMES_MAX,
    ARGUMENTS_MAX = 64,
    WITNESSES = 3,
    WALKS_MAX = 12,
    CODE_CAN_YIELD = 0x20 | 0x80 | 0x200,
    PTHREAD_BYTES = 1024,
    ID_MAX = 1 << 22,
    OWNER_IS_C = 3, /* or more: the frame only marks where C has called Python */
    REFERENCE_TAG = 3
};

struct thread {
    uint64_t interpreter;
    uint64_t state;
    uint64_t ident;
    int64_t id;
};

struct threads {
    struct thread *items;
    size_t len;
    size_t capacity;
};

struct call {
    uint64_t frame;
    uint64_t code;
    int64_t offset; /* in bytes of bytecode */
};

/* The newest call comes first. */
struct calls {
    struct call *items;
    size_t len;
    size_t capacity;
};

/* Both lists begin with their newest member. */
static void list_threads(const struct python *python, struct threads *threads)
{
    uint64_t interpreter = python_object_get(python, python->runtime, PY_INTERPRETERS);
    for (int i = 0; interpreter && i < INTERPRETERS_MAX; i++) {
        uint64_t state = python_object_get(python, interpreter, PY_THREADS);
        while (state && threads->len < LISTED_THREADS_MAX) {
            uint64_t ident = python_object_get(python, state, PY_THREAD_IDENT);
            VEC_PUSH(threads, (struct thread){interpreter, state, ident, 0});
            state = python_object_get(python, state, PY_THREAD_NEXT);
        }
        interpreter = python_object_get(python, interpreter, PY_INTERPRETER_NEXT);
    }
}

/* Whether the oldest threads have different numbers at that place, and one has the pid. */
static bool holds_ids(const struct python *python, const struct threads *threads, uint64_t at,
                      pid_t pid)
{
    uint32_t ids[PYTHON_STACKS_THREADS_MAX];
    bool has_pid = false;
    for (size_t i = 0; i < MIN(threads->len, ARRAY_LEN(ids)); i++) {
        uint64_t pthread = threads->items[threads->len - 1 - i].ident;
        ids[i] = remote_memory_u32(python->memory, pthread + at);
        for (size_t j = 0; j < i; j++) {
            if (ids[j] == ids[i] && threads->items[threads->len - 1 - j].ident != pthread) {
                return false;
            }
        }
        if (ids[i] == 0 || ids[i] > ID_MAX) {
            return false;
        }
        has_pid |= ids[i] == (uint32_t)pid;
    }
    return has_pid;
}

/* Up to 3.10 only the C library knows a thread's id. Where it keeps that differs, but the main
 * thread shows the place, since its id is the pid. Returns 0 if the place is not found. */
static uint64_t find_id_in_pthread(const struct python *python, const struct threads *threads,
                                   pid_t pid)
{
    for (uint64_t at = sizeof(pid); at < PTHREAD_BYTES; at += sizeof(pid)) {
        if (holds_ids(python, threads, at, pid)) {
            return at;
        }
    }
    return 0;
}

static void add_ids(const struct python *python, struct threads *threads, pid_t pid)
{
    uint64_t at = python->minor <= 10 ? find_id_in_pthread(python, threads, pid) : 0;
    VEC_EACH(thread, threads) {
        if (python->minor >= 11) {
            thread->id = python_object_get_int(python, thread->state, PY_THREAD_ID);
        } else if (at) {
            thread->id = (int32_t)remote_memory_u32(python->memory, thread->ident + at);
        }
    }
}

static int64_t find_offset(const struct python *python, uint64_t frame, uint64_t code)
{
    if (python->minor <= 10) {
        int64_t position = python_object_get_int(python, frame, PY_FRAME_POSITION);
        return python->minor == 10 ? 2 * position : position;
    }
    uint64_t bytecode = code + python->at[PY_CODE_BYTECODE];
    int32_t copy =
        python->at[PY_FRAME_COPY] ? python_object_get_int(python, frame, PY_FRAME_COPY) : 0;
    if (copy > 0) {
        uint64_t copies = python_object_get(python, code, PY_CODE_COPIES); /* after their count */
        bytecode =
            remote_memory_u64(python->memory, copies + ((uint64_t)copy + 1) * sizeof(copies));
    }
    return (int64_t)(python_object_get(python, frame, PY_FRAME_POSITION) - bytecode);
}

/* Leaves `calls` empty if it meets something that is no frame. */
static void walk(const struct python *python, uint64_t state, struct calls *calls)
{
    remote_memory_forget(python->memory);
    uint64_t faults = remote_memory_faults(python->memory);
    uint64_t frame = python_object_get(python, state, PY_THREAD_FRAME);
    if (python->minor == 11 || python->minor == 12) {
        frame = python_object_get(python, frame, PY_CFRAME_FRAME);
    }
    calls->len = 0;
    for (int depth = 0; frame && depth < DEPTH_MAX; depth++) {
        uint64_t owner = frame + python->at[PY_FRAME_OWNER];
        if (python->minor <= 11 || remote_memory_u8(python->memory, owner) < OWNER_IS_C) {
            uint64_t code =
                python_object_get(python, frame, PY_FRAME_CODE) & ~(uint64_t)REFERENCE_TAG;
            VEC_PUSH(calls, (struct call){frame, code, find_offset(python, frame, code)});
        }
        frame = python_object_get(python, frame, PY_FRAME_CALLER);
    }
    if (remote_memory_faults(python->memory) != faults) {
        calls->len = 0;
    }
}

/* Counts from the oldest call. The newest that is counted may have moved on within its function. */
static size_t count_agreed(const struct calls *a, const struct calls *b)
{
    size_t count = 0;
    while (count < MIN(a->len, b->len)) {
        const struct call *one = &a->items[a->len - 1 - count];
        const struct call *other = &b->items[b->len - 1 - count];
        if (one->frame != other->frame || one->code != other->code) {
            break;
        }
        count++;
        if (one->offset != other->offset) {
            break;
        }
    }
    return count;
}

static bool begins_in_generator(const struct python *python, const struct calls *calls)
{
    uint64_t oldest = calls->items[calls->len - 1].code;
    return python_object_get_int(python, oldest, PY_CODE_FLAGS) & CODE_CAN_YIELD;
}

/* A running thread reuses its frames while we read them, which can make up a stack that never was.
 * So only the calls on which three walks in a row agree are kept. Those of a thread that waits
 * agree at once. */
static void agree_on_calls(const struct python *python, uint64_t state, bool may_begin_in_generator,
                           struct calls *calls)
{
    struct calls walks[WITNESSES] = {0};
    size_t count = 0;
    bool whole = false;
    for (int i = 0; i < WALKS_MAX && !whole; i++) {
        struct calls *now = &walks[count % WITNESSES];
        walk(python, state, now);
        if (now->len == 0 || (!may_begin_in_generator && begins_in_generator(python, now))) {
            continue;
        }
        count++;
        size_t agreed = MIN(count_agreed(&walks[0], &walks[1]), count_agreed(&walks[1], &walks[2]));
        if (agreed > calls->len) {
            calls->len = 0;
            for (size_t j = now->len - agreed; j < now->len; j++) {
                VEC_PUSH(calls, now->items[j]);
            }
        }
        whole = agreed == walks[0].len && agreed == walks[1].len && agreed == walks[2].len;
    }
    for (size_t i = 0; i < WITNESSES; i++) {
        free(walks[i].items);
    }
}

/* A generator that yields during a walk forgets its caller, and so seems to be the oldest call. It
 * really is only where C code has started the thread. */
static void read_calls(const struct python *python, uint64_t state, struct calls *calls)
{
    agree_on_calls(python, state, false, calls);
    if (calls->len == 0) {
        agree_on_calls(python, state, true, calls);
    }
}

static uint64_t local_at(const struct python *python, const struct call *call, uint64_t index)
{
    uint64_t slot = call->frame + index * sizeof(uint64_t);
    return python_object_get(python, slot, PY_FRAME_LOCALS) & ~(uint64_t)REFERENCE_TAG;
}

/* An argument that an inner function uses is held in a cell. Up to 3.10 that cell is not in the
 * argument's own slot, but after all the locals. */
static uint64_t argument_at(const struct python *python, const struct call *call, uint64_t index)
{
    uint64_t value = local_at(python, call, index);
    if (!value && python->minor <= 10) {
        uint64_t locals = python_object_get(python, call->code, PY_CODE_LOCALS);
        uint64_t cells = python_object_get(python, call->code, PY_CODE_CELLS);
        uint64_t name = python_object_tuple_item(python, locals, index);
        uint64_t count = python_object_first(python, cells);
        for (uint64_t i = 0; i < MIN(count, ARGUMENTS_MAX); i++) {
            if (python_object_tuple_item(python, cells, i) == name) {
                value = local_at(python, call, python_object_first(python, locals) + i);
            }
        }
    }
    return python_object_is(python, value, "cell") ? python_object_first(python, value) : value;
}

/* Workers that a script starts itself get their rank as an argument, not in the environment. No
 * other value is read: it might be a secret. */
static void note_arguments(const struct python *python, const struct call *call, json_t *process)
{
    static const char *const wanted[] = {"rank", "world_size"};
    uint32_t counts[3]; /* positional, of those positional only, and keyword only */
    remote_memory_read(python->memory, call->code + python->at[PY_CODE_ARGUMENTS], counts,
                       sizeof(counts));
    uint64_t names = python_object_get(python, call->code, PY_CODE_LOCALS);
    for (uint64_t i = 0; i < MIN(counts[0] + counts[2], ARGUMENTS_MAX); i++) {
        uint64_t name = python_object_tuple_item(python, names, i);
        for (size_t j = 0; j < ARRAY_LEN(wanted); j++) {
            uint64_t value;
            if (python_object_equals(python, name, wanted[j]) &&
                python_object_number(python, argument_at(python, call, i), &value) &&
                value <= INT32_MAX) {
                SCOPED(freep) char *text = xasprintf("%" PRIu64, value);
                json_set_str(json_ensure_object(process, "Variables"), wanted[j], text);
            }
        }
    }
}

/* Returns NULL for a call that has no source: the frame that 3.13 and later put around __init__ has
 * no lines, and a function may have been freed since the walk. */
static json_t *describe_call(const struct python *python, const struct call *call)
{
    SCOPED(buf_done) struct buf table = {0};
    if (!python_object_is(python, call->code, "code") ||
        !python_object_bytes(python, python_object_get(python, call->code, PY_CODE_LINES),
                             LINE_TABLE_MAX_BYTES, &table)) {
        return NULL;
    }
    int64_t line = python_lines_find(python->minor, (const uint8_t *)table.data, table.len,
                                     python_object_get_int(python, call->code, PY_CODE_FIRST_LINE),
                                     call->offset);
    uint64_t file_object = python_object_get(python, call->code, PY_CODE_FILE);
    uint64_t name_object = python_object_get(python, call->code, PY_CODE_NAME);
    SCOPED(freep) char *file = python_object_text(python, file_object);
    SCOPED(freep) char *name = python_object_text(python, name_object);
    if (line < 0 || !file || !name || (line == 0 && file_object == name_object)) {
        return NULL;
    }
    return json_pack("{ss sI ss}", "File", file, "Line", (json_int_t)line, "Function", name);
}

/* Outer calls are seen later, so their arguments win. */
static json_t *read_frames(const struct python *python, uint64_t state, json_t *process)
{
    struct calls calls = {0};
    read_calls(python, state, &calls);
    json_t *frames = json_array();
    VEC_EACH(call, &calls) {
        json_t *frame =
            json_array_size(frames) < PYTHON_STACKS_FRAMES_MAX ? describe_call(python, call) : NULL;
        if (frame) {
            json_array_append_new(frames, frame);
        }
        note_arguments(python, call, process);
    }
    free(calls.items);
    return frames;
}

/* Returns threading._active, which maps each thread's ident to its Thread object. */
static uint64_t find_thread_objects(const struct python *python, uint64_t interpreter)
{
    uint64_t modules = python_object_get(python, interpreter, PY_MODULES);
    uint64_t threading = python_object_by_name(python, modules, "threading");
    return python_object_by_name(python, python_object_first(python, threading), "_active");
}

struct listing {
    json_t *threads;
    uint64_t interpreter; /* whose `objects` these are */
    uint64_t objects;
};

static void add_thread(const struct python *python, const struct thread *thread,
                       struct listing *listing, json_t *process)
{
    if (json_array_size(listing->threads) == PYTHON_STACKS_THREADS_MAX) {
        return;
    }
    SCOPED_JSON json_t *frames = read_frames(python, thread->state, process);
    if (json_array_size(frames) == 0) {
        return;
    }
    if (listing->interpreter != thread->interpreter) {
        listing->interpreter = thread->interpreter;
        listing->objects = find_thread_objects(python, thread->interpreter);
    }
    uint64_t object = python_object_by_number(python, listing->objects, thread->ident);
    SCOPED(freep)
    char *name = python_object_text(python, python_object_attribute(python, object, "_name"));
    json_t *described = json_pack("{ss* sO}", "Name", name, "Frames", frames);
    if (thread->id > 0) {
        json_set_int(described, "Id", thread->id);
    }
    json_array_append_new(listing->threads, described);
}

bool python_stacks_read(const struct python *python, pid_t pid, json_t *process, struct error *err)
{
    SCOPED_JSON json_t *described = json_array();
    struct listing listing = {.threads = described};
    struct threads threads = {0};
    list_threads(python, &threads);
    add_ids(python, &threads, pid);
    for (size_t i = threads.len; i-- > 0;) {
        add_thread(python, &threads.items[i], &listing, process);
    }
    free(threads.items);
    if (json_array_size(described) == 0) {
        return error_set(err, ERROR_TRANSIENT, "no thread was found in Python code");
    }
    json_object_set(process, "Threads", described);
    return true;
}
