#include "host/handoff/script_report.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>

#include "base/json.h"
#include "base/str.h"
#include "base/utf8.h"

/* A packet is one JSON object. JSON may spend six bytes on one byte of a reason. */
enum { FAILURE_MAX_BYTES = 4096, PACKET_MAX_BYTES = 8 * FAILURE_MAX_BYTES };

/* A package's name and version come from the name of one file, so this many fit into a packet. */
enum { PACKAGES_PER_PACKET = 32, PACKAGES_MAX = 20000 };

void script_report_done(struct script_report *report)
{
    json_decref(report->python);
    free(report->failure);
    free(report->cut.items);
    *report = (struct script_report){0};
}

bool script_report_open(int *ret_receiver, int *ret_sender, struct error *err)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0) {
        return error_errno(err, errno, "create a socket");
    }
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    *ret_receiver = ends[0];
    *ret_sender = ends[1];
    return true;
}

int script_report_inherit(void)
{
    int type;
    if (getsockopt(SCRIPT_REPORT_FD, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof(type)}) < 0 ||
        type != SOCK_SEQPACKET) {
        return -1;
    }
    fcntl(SCRIPT_REPORT_FD, F_SETFD, FD_CLOEXEC);
    return SCRIPT_REPORT_FD;
}

/* Takes the reference to `message`. */
static bool send_message(int fd, json_t *message)
{
    SCOPED(freep) char *text = json_compact(message);
    json_decref(message);
    return fd >= 0 && send(fd, text, strlen(text), MSG_NOSIGNAL) > 0;
}

void script_report_started(int fd, int64_t started_ns)
{
    send_message(fd, json_pack("{ss sI}", "Event", "Started", "TimeNs", (json_int_t)started_ns));
}

void script_report_python(int fd, const char *path, const char *version, bool is_certain,
                          json_t *packages)
{
    send_message(fd,
                 json_pack("{ss so so so*}", "Event", "Python", "Path", json_text(path), "Version",
                           json_text(version), "OnlyDefault", is_certain ? NULL : json_true()));
    for (void *at = json_object_iter(packages); at;) {
        json_t *some = json_object();
        for (; at && json_object_size(some) < PACKAGES_PER_PACKET;
             at = json_object_iter_next(packages, at)) {
            json_object_set(some, json_object_iter_key(at), json_object_iter_value(at));
        }
        send_message(fd, json_pack("{ss so}", "Event", "Packages", "Packages", some));
    }
}

void script_report_failing(int fd)
{
    send_message(fd, json_pack("{ss}", "Event", "Failing"));
}

void script_report_cut(int fd, const struct file_id *files, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        send_message(fd,
                     json_pack("{ss sI sI}", "Event", "Cut", "Device", (json_int_t)files[i].device,
                               "Inode", (json_int_t)files[i].inode));
    }
}

bool script_report_end(int fd, const struct script_report *report)
{
    script_report_cut(fd, report->cut.items, report->cut.len);
    json_t *message =
        json_pack("{ss si si sb sb sb}", "Event", "Ended", "ExitCode", report->status.code,
                  "Signal", report->status.signal, "Stopped", report->stopped, "Killed",
                  report->killed, "Unhandled", report->unhandled);
    if (report->failure) {
        SCOPED(freep)
        char *failure = xstrndup(report->failure, utf8_prefix(report->failure, FAILURE_MAX_BYTES));
        json_set_str(message, "Failure", failure);
    }
    return send_message(fd, message);
}

static void take_message(const json_t *message, struct script_report *report)
{
    const char *event = json_get_str(message, "Event");
    if (str_eq(event, "Started")) {
        report->started = true;
        report->started_ns = json_get_int(message, "TimeNs", 0);
    } else if (str_eq(event, "Python") && !report->python) {
        report->python = json_pack(
            "{sO* ss? ss? s{}}", "OnlyDefault", json_object_get(message, "OnlyDefault"), "Path",
            json_get_str(message, "Path"), "Version", json_get_str(message, "Version"), "Packages");
    } else if (str_eq(event, "Packages")) {
        json_t *packages = json_object_get(report->python, "Packages");
        if (json_object_size(packages) < PACKAGES_MAX) {
            json_object_update(packages, json_object_get(message, "Packages"));
        }
    } else if (str_eq(event, "Failing")) {
        report->failing = true;
    } else if (str_eq(event, "Cut")) {
        VEC_PUSH(&report->cut, (struct file_id){(uint64_t)json_get_int(message, "Device", 0),
                                                (uint64_t)json_get_int(message, "Inode", 0)});
    } else if (str_eq(event, "Ended")) {
        report->ended = true;
        report->status = (struct proc_status){(int)json_get_int(message, "ExitCode", EXIT_FAILURE),
                                              (int)json_get_int(message, "Signal", 0)};
        report->stopped = json_get_bool(message, "Stopped");
        report->killed = json_get_bool(message, "Killed");
        report->unhandled = json_get_bool(message, "Unhandled");
        str_assign(&report->failure, json_get_str(message, "Failure"));
    }
}

bool script_report_receive(int fd, struct script_report *report)
{
    char packet[PACKET_MAX_BYTES];
    ssize_t len;
    while ((len = recv(fd, packet, sizeof(packet), 0)) > 0) {
        SCOPED_JSON json_t *message = json_loadb(packet, (size_t)len, 0, NULL);
        take_message(message, report);
    }
    return len < 0 && errno == EAGAIN;
}
