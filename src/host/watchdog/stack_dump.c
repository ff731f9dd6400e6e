#include "host/watchdog/stack_dump.h"

#include <signal.h>
#include <string.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/str.h"
#include "base/vec.h"
#include "observe/stack/frame.h"
#include "sys/procfs.h"

enum { VICTIMS_MAX = 8, POLL_MS = 25, DUMP_PATIENCE_MS = 2000, DUMP_MAX_BYTES = 256 * 1024 };

struct aborter {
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

static void finish_victim(struct aborter *aborter)
{
    json_t *process = json_array_get(aborter->victims, 0);
    SCOPED_JSON json_t *threads = parse_dump(buf_str(&aborter->dump));
    if (json_array_size(threads) > 0 && !json_object_get(process, "Threads")) {
        json_object_set(process, "Threads", threads);
        json_object_del(process, "Problem");
    }
    json_array_remove(aborter->victims, 0);
    buf_done(&aborter->dump);
    aborter->deadline_ms = 0;
    aborter->gone = false;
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
    struct aborter *aborter = arg;
    if (aborter->deadline_ms && (aborter->gone || clock_now_ms() >= aborter->deadline_ms)) {
        finish_victim(aborter);
    }
    if (json_array_size(aborter->victims) == 0) {
        aborter->done(aborter->arg);
        return;
    }
    pid_t pid = pid_of(json_array_get(aborter->victims, 0));
    if (aborter->deadline_ms) {
        aborter->gone = has_ended(pid);
    } else {
        buf_done(&aborter->dump);
        aborter->deadline_ms = clock_now_ms() + DUMP_PATIENCE_MS;
        aborter->gone = !send_abort(pid);
    }
    loop_timer_set(aborter->timer, POLL_MS);
}

static void add_victims(json_t *victims, json_t *processes, const json_t *group)
{
    size_t i;
    const json_t *member;
    json_array_foreach(json_object_get(group, "Processes"), i, member) {
        size_t j;
        json_t *process;
        json_array_foreach(processes, j, process) {
            /* Where py-spy has shown that stacks are equal, one dump will do. */
            if (pid_of(process) == pid_of(member) && json_get_bool(process, "Faulthandler") &&
                (i == 0 || !json_object_get(process, "Threads")) &&
                json_array_size(victims) < VICTIMS_MAX) {
                json_array_append(victims, process);
            }
        }
    }
}

struct aborter *aborter_start(struct loop *loop, json_t *processes, const json_t *report,
                              loop_callback *done, void *arg)
{
    struct aborter *aborter = xmalloc(sizeof(*aborter));
    *aborter = (struct aborter){.victims = json_array(), .done = done, .arg = arg};
    size_t i;
    const json_t *item;
    json_array_foreach(json_object_get(report, "Groups"), i, item) {
        add_victims(aborter->victims, processes, item);
    }
    json_array_foreach(processes, i, item) {
        if (json_get_bool(item, "MaySave")) {
            json_array_clear(aborter->victims);
        }
    }
    aborter->timer = loop_timer(loop, advance, aborter);
    loop_timer_set(aborter->timer, 0);
    return aborter;
}

void aborter_output(struct aborter *aborter, const char *data, size_t len)
{
    buf_add(&aborter->dump, data, MIN(len, DUMP_MAX_BYTES - aborter->dump.len));
}

void aborter_free(struct aborter *aborter)
{
    if (!aborter) {
        return;
    }
    if (aborter->deadline_ms) {
        finish_victim(aborter);
    }
    loop_source_free(aborter->timer);
    json_decref(aborter->victims);
    buf_done(&aborter->dump);
    free(aborter);
}
