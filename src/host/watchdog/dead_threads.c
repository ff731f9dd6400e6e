#include "host/watchdog/dead_threads.h"

#include <string.h>
#include <unistd.h>

#include "base/str.h"
#include "base/utf8.h"
#include "observe/stack/frame.h"
#include "observe/stack/wait_kind.h"

enum {
    ALERT_LINES = 20,
    CAUSE_MAX = 300,
    OUTLIVED_SIGNS = 1000, /* a queue that a dead loader had filled does not last longer */
};

void dead_threads_done(struct dead_threads *dead)
{
    fault_free(traceback_finish(&dead->traceback, NULL));
    lines_done(&dead->lines);
    free(dead->of_main);
    free(dead->of_other);
}

static char *describe(const struct fault *fault, char *const *code_dirs)
{
    SCOPED(freep) char *place = fault->frame ? frame_place(fault->frame, code_dirs) : NULL;
    SCOPED(freep)
    char *text = xasprintf("%.*s%s%s%s", (int)utf8_prefix(fault->cause, CAUSE_MAX), fault->cause,
                           place ? " (" : "", place ?: "", place ? ")" : "");
    return utf8_printable(text);
}

static void finish(struct dead_threads *dead)
{
    struct fault *fault = traceback_finish(&dead->traceback, dead->code_dirs);
    bool raised = fault && (fault->traits & TRAIT_EXCEPTION) && fault->cause;
    if (raised && (fault->traits & TRAIT_SIDE)) {
        free(TAKE_AND_SET(dead->of_other, describe(fault, dead->code_dirs)));
        dead->other_signs = dead->signs;
    } else if (raised && (fault->traits & TRAIT_FATAL)) {
        free(TAKE_AND_SET(dead->of_main, describe(fault, dead->code_dirs)));
    }
    fault_free(fault);
}

/* No line need follow the exception's own, so a traceback is finished as soon as it has that. */
static void read_line(const char *text, size_t len, int64_t time_ms, void *arg)
{
    (void)time_ms;
    struct dead_threads *dead = arg;
    SCOPED(buf_done) struct buf plain = {0};
    line_prefix_add_plain(&plain, text, len);
    struct line_prefix_tag tag;
    const char *line = line_prefix_find_tag(buf_str(&plain), &tag) ? tag.end : buf_str(&plain);
    line = line_prefix_strip(line, &ORIGIN_UNKNOWN);
    if (traceback_is_ended_by(&dead->traceback, line)) {
        finish(dead);
    }
    bool is_part = traceback_read(&dead->traceback, line, dead->code_dirs);
    dead->alert_lines = is_part ? ALERT_LINES : MAX(dead->alert_lines - 1, 0);
    if (dead->traceback.state == TRACEBACK_MESSAGE) {
        finish(dead);
    }
}

static bool has_text(const char *data, size_t len, const char *text)
{
    return memmem(data, len, text, strlen(text)) != NULL;
}

/* Most output is never cut into lines. Python prints a thread's death on stderr. */
void dead_threads_add(struct dead_threads *dead, int fd, const char *data, size_t len,
                      int64_t signs)
{
    if (fd != STDERR_FILENO) {
        return;
    }
    if (has_text(data, len, "Traceback") || has_text(data, len, "Exception in thread")) {
        dead->alert_lines = ALERT_LINES;
    }
    dead->signs = signs;
    if (dead->alert_lines > 0) {
        lines_add(&dead->lines, data, len, 0, read_line, dead);
    }
}

bool dead_threads_has_crash(const struct dead_threads *dead)
{
    return dead->of_main != NULL;
}

static bool any_main_thread(const json_t *processes, bool (*waits)(const json_t *thread))
{
    size_t i;
    const json_t *process;
    json_array_foreach(processes, i, process) {
        if (waits(json_array_get(json_object_get(process, "Threads"), 0))) {
            return true;
        }
    }
    return false;
}

char *dead_threads_explain(const struct dead_threads *dead, const json_t *processes, int64_t signs)
{
    if (dead->of_main && any_main_thread(processes, wait_kind_at_exit)) {
        return xasprintf("the main thread has died of %s", dead->of_main);
    }
    if (dead->of_other && signs - dead->other_signs < OUTLIVED_SIGNS) {
        return xasprintf("before that, a thread or worker died of %s", dead->of_other);
    }
    if (dead->replaced && any_main_thread(processes, wait_kind_for_an_end)) {
        return xasprintf("before that, a worker (pid %d) was killed or ended, and was replaced",
                         dead->replaced);
    }
    return NULL;
}
