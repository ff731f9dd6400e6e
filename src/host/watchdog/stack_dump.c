#include "host/watchdog/stack_dump.h"

#include <signal.h>
#include <string.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/str.h"
#include "base/vec.h"
#include "observe/stack/frame.h"
#include "sys/procfs.h"

enum { VICTIMS_MAX = 8, POLL_MS = 25, DUMP_TIMEOUT_MS = 2000, DUMP_MAX_BYTES = 256 * 1024 };

struct stack_dump {
    json_t *victims; /* the first is being aborted, if `deadline_ms` is set */
    int64_t deadline_ms;
    bool gone;
    struct buf dump;
    struct loop_source *timer;
    loop_callback *done;
    void *arg;
};

static pid_t pid_of(const json_t *process)
{
    return (pid_t)json_get_int(process, "Pid", 0);
}

/* faulthandler prints the newest thread first, and the main one last. */
static json_t *parse_dump(const char *text)
{
    SCOPED(strv_done) struct strv lines = {0};
    strv_split(&lines, strstr(text, "Fatal Python error: Aborted") ?: "", "\r\n");
    json_t *threads = json_array();
    json_t *frames = NULL;
    VEC_EACH(line, &lines) {
        const char *start = strstr(*line, "  File \""); /* a launcher may put the rank in front */
        json_t *frame = frames && start ? frame_parse(start) : NULL;
        if (frame) {
            json_array_append_new(frames, frame);
        } else if (strstr(*line, "(most recent call first)")) {
            frames = json_array();
            json_array_insert_new(threads, 0, json_pack("{so}", "Frames", frames));
        } else if (!strstr(*line, "<no Python frame>")) {
            frames = NULL;
        }
    }
    return threads;
}

static void finish_victim(struct stack_dump *dump)
{
    json_t *process = json_array_get(dump->victims, 0);
    SCOPED_JSON json_t *threads = parse_dump(buf_str(&dump->dump));
    if (json_array_size(threads) > 0 && !json_object_get(process, "Threads")) {
        json_object_set(process, "Threads", threads);
        json_object_del(process, "Problem");
    }
    json_array_remove(dump->victims, 0);
    buf_done(&dump->dump);
    dump->deadline_ms = 0;
    dump->gone = false;
}

/* A core of many gigabytes is of no use here. A limit of 1 also turns off a piped one. */
static bool send_abort(pid_t pid)
{
    return (prlimit(pid, RLIMIT_CORE, &(struct rlimit){1, 1}, NULL) == 0 ||
            prlimit(pid, RLIMIT_CORE, &(struct rlimit){0, 0}, NULL) == 0) &&
           kill(pid, SIGABRT) == 0;
}

static bool has_ended(pid_t pid)
{
    SCOPED(buf_done) struct buf text = {0};
    char state = *procfs_stat_field(procfs_read(pid, "stat", &text), 0);
    return state == '\0' || state == 'Z' || state == 'X';
}

/* One more turn of the loop after a death lets the pipe be read. */
static void advance(void *arg)
{
    struct stack_dump *dump = arg;
    if (dump->deadline_ms && (dump->gone || clock_now_ms() >= dump->deadline_ms)) {
        finish_victim(dump);
    }
    if (json_array_size(dump->victims) == 0) {
        dump->done(dump->arg);
        return;
    }
    pid_t pid = pid_of(json_array_get(dump->victims, 0));
    if (dump->deadline_ms) {
        dump->gone = has_ended(pid);
    } else {
        buf_done(&dump->dump);
        dump->deadline_ms = clock_now_ms() + DUMP_TIMEOUT_MS;
        dump->gone = !send_abort(pid);
    }
    loop_timer_set(dump->timer, POLL_MS);
}

static void add_victims(json_t *victims, json_t *processes, const json_t *group)
{
    size_t i;
    const json_t *member;
    json_array_foreach(json_object_get(group, "Processes"), i, member) {
        size_t j;
        json_t *process;
        json_array_foreach(processes, j, process) {
            /* Where the stacks are known to be equal, one dump will do. */
            if (pid_of(process) == pid_of(member) && json_get_bool(process, "Faulthandler") &&
                (i == 0 || !json_object_get(process, "Threads")) &&
                json_array_size(victims) < VICTIMS_MAX) {
                json_array_append(victims, process);
            }
        }
    }
}

struct stack_dump *stack_dump_start(struct loop *loop, json_t *processes, const json_t *report,
                                    loop_callback *done, void *arg)
{
    struct stack_dump *dump = xmalloc(sizeof(*dump));
    *dump = (struct stack_dump){.victims = json_array(), .done = done, .arg = arg};
    size_t i;
    const json_t *item;
    json_array_foreach(json_object_get(report, "Groups"), i, item) {
        add_victims(dump->victims, processes, item);
    }
    json_array_foreach(processes, i, item) {
        if (json_get_bool(item, "MaySave")) {
            json_array_clear(dump->victims);
        }
    }
    dump->timer = loop_timer(loop, advance, dump);
    loop_timer_set(dump->timer, 0);
    return dump;
}

void stack_dump_output(struct stack_dump *dump, const char *data, size_t len)
{
    buf_add(&dump->dump, data, MIN(len, DUMP_MAX_BYTES - dump->dump.len));
}

void stack_dump_free(struct stack_dump *dump)
{
    if (!dump) {
        return;
    }
    if (dump->deadline_ms) {
        finish_victim(dump);
    }
    loop_source_free(dump->timer);
    json_decref(dump->victims);
    buf_done(&dump->dump);
    free(dump);
}
