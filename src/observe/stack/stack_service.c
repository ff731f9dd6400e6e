#include "observe/stack/stack_service.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/mem.h"
#include "base/units.h"
#include "observe/stack/python_stacks.h"
#include "sys/thread.h"
#include "sys/unix_socket.h"

#define ANSWER_MAX_BYTES (4 * MIB)

enum { CALL_TIMEOUT_S = 3, RETRY_MS = 100, CHUNK_BYTES = 16 * 1024, VARIABLES_MAX = 16 };

static struct {
    int listener;
    stack_service_describer *describe;
} service;

static char socket_folder[PATH_MAX];

static void answer_call(int call)
{
    const struct timeval timeout = {.tv_sec = CALL_TIMEOUT_S};
    setsockopt(call, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
    setsockopt(call, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout));
    pid_t pid;
    if (recv(call, &pid, sizeof(pid), MSG_WAITALL) == sizeof(pid)) {
        SCOPED_JSON json_t *process = service.describe(pid);
        SCOPED(freep) char *text = json_compact(process);
        send(call, text, strlen(text), MSG_NOSIGNAL);
    }
}

static void *serve(void *arg)
{
    for (;;) {
        SCOPED(fd_close) int call = accept4(service.listener, NULL, NULL, SOCK_CLOEXEC);
        if (call >= 0) {
            answer_call(call);
        } else {
            clock_sleep_ms(RETRY_MS);
        }
    }
    return arg;
}

void stack_service_start(int listener, stack_service_describer *describe)
{
    service.listener = listener;
    service.describe = describe;
    pthread_detach(thread_start(serve, NULL));
}

void stack_service_locate(const char *folder)
{
    snprintf(socket_folder, sizeof(socket_folder), "%s", folder);
}

static int place_call(pid_t own_pid)
{
    SCOPED(fd_close)
    int call = unix_socket_connect(socket_folder, STACK_SERVICE_SOCKET, SOCK_NONBLOCK);
    bool placed =
        call >= 0 && send(call, &own_pid, sizeof(own_pid), MSG_NOSIGNAL) == sizeof(own_pid);
    return placed ? TAKE_FD(call) : -1;
}

json_t *stack_service_ask(pid_t own_pid, int64_t deadline_ms)
{
    int64_t own_deadline_ms = clock_now_ms() + CALL_TIMEOUT_S * SECOND_MS;
    deadline_ms = MIN(deadline_ms, own_deadline_ms);
    SCOPED(fd_close) int call = place_call(own_pid);
    SCOPED(buf_done) struct buf text = {0};
    while (call >= 0 && text.len <= ANSWER_MAX_BYTES) {
        int64_t left_ms = deadline_ms - clock_now_ms();
        if (left_ms <= 0 || poll(&(struct pollfd){call, POLLIN, 0}, 1, (int)left_ms) == 0) {
            break;
        }
        ssize_t len = read(call, buf_reserve(&text, CHUNK_BYTES), CHUNK_BYTES);
        if (len == 0 || (len < 0 && errno != EAGAIN)) {
            return json_loadb(text.data, text.len, 0, NULL);
        }
        buf_set_len(&text, text.len + (size_t)MAX(len, 0));
    }
    return NULL;
}

static json_t *adopt_frames(const json_t *theirs)
{
    json_t *frames = json_array();
    for (size_t i = 0; i < MIN(json_array_size(theirs), PYTHON_STACKS_FRAMES_MAX); i++) {
        const json_t *their = json_array_get(theirs, i);
        json_t *frame = json_object();
        json_set_str(frame, "File", json_get_str(their, "File") ?: "");
        json_set_int(frame, "Line", json_get_int(their, "Line", 0));
        json_set_str(frame, "Function", json_get_str(their, "Function") ?: "");
        json_set_str(frame, "Code", json_get_str(their, "Code"));
        json_array_append_new(frames, frame);
    }
    return frames;
}

static json_t *adopt_threads(const json_t *theirs)
{
    json_t *threads = json_array();
    for (size_t i = 0; i < MIN(json_array_size(theirs), PYTHON_STACKS_THREADS_MAX); i++) {
        const json_t *their = json_array_get(theirs, i);
        json_array_append_new(threads,
                              json_pack("{ss* sI sb so}", "Name", json_get_str(their, "Name"), "Id",
                                        (json_int_t)json_get_int(their, "Id", 0), "Running",
                                        json_get_bool(their, "Running"), "Frames",
                                        adopt_frames(json_object_get(their, "Frames"))));
    }
    return threads;
}

void stack_service_adopt(const json_t *answer, json_t *process)
{
    static const char *const flags[] = {"Mpi", "Faulthandler", "MaySave"};
    for (size_t i = 0; i < ARRAY_LEN(flags); i++) {
        json_object_set_new(process, flags[i], json_boolean(json_get_bool(answer, flags[i])));
    }
    json_set_str(process, "Kernel", json_get_str(answer, "Kernel") ?: "waiting");
    json_set_str(process, "Problem", json_get_str(answer, "Problem"));
    if (json_array_size(json_object_get(answer, "Threads")) > 0) {
        json_object_set_new(process, "Threads", adopt_threads(json_object_get(answer, "Threads")));
    }
    int64_t rank = json_get_int(answer, "Rank", -1);
    if (rank >= 0 && rank <= INT32_MAX) {
        json_set_int(process, "Rank", rank);
    }
    json_t *variables = json_ensure_object(process, "Variables");
    const char *name;
    json_t *value;
    json_object_foreach(json_object_get(answer, "Variables"), name, value) {
        if (json_is_string(value) && json_object_size(variables) < VARIABLES_MAX) {
            json_object_set(variables, name, value);
        }
    }
}
