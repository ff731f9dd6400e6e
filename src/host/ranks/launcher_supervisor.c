/* The process above a launcher. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/log.h"
#include "host/handoff/script_report.h"
#include "host/process/output_forward.h"
#include "host/process/supervisor.h"
#include "host/ranks/mpi_exit_hang.h"
#include "host/ranks/rank_socket.h"
#include "launch/mpirun.h"
#include "launch/rank_group.h"
#include "launch/tagger.h"
#include "sys/scheduler.h"

enum { HOLD_MS = 100, STREAMS = 2, DRAIN_READS = 64, PREAMBLE_MAX_BYTES = 64 * 1024 };

struct rank {
    struct launcher_supervisor *self;
    int number;
    char tag[32];
    pid_t rank_supervisor;
    int link;
    struct loop_source *source; /* NULL once the link is closed */
    struct tagger_writer writers[STREAMS];
    int last_signal;
    bool in_epilogue;
    bool ended;
};

/* Of the launcher's own output. */
struct stream {
    struct launcher_supervisor *self;
    int number;
    int fd;
    struct loop_source *source;
    struct tagger_writer writer;
    struct tagger tagger; /* for all that goes to our stream of this number */
};

struct launcher_supervisor {
    const struct rank_args *args;
    struct loop *loop;
    struct rank_group rank_group;
    int report_fd; /* to `train` */
    int listener;
    pid_t launcher; /* 0 once collected */
    VEC(struct rank *) ranks;
    struct stream streams[STREAMS];
    struct tagger_writer voice; /* ours, on stderr */
    struct loop_source *timer;
    struct loop_source *flusher;
    bool holding;        /* the flusher is set */
    struct buf preamble; /* the launcher's output before the first rank */
};

static void launcher_supervisor_done(struct launcher_supervisor *self)
{
    loop_free(self->loop);
    VEC_EACH(rank, &self->ranks) {
        fd_close(&(*rank)->link);
        buf_done(&(*rank)->writers[0].held);
        buf_done(&(*rank)->writers[1].held);
        free(*rank);
    }
    free(self->ranks.items);
    for (size_t i = 0; i < STREAMS; i++) {
        fd_close(&self->streams[i].fd);
        buf_done(&self->streams[i].writer.held);
    }
    buf_done(&self->voice.held);
    buf_done(&self->preamble);
    fd_close(&self->listener);
}

static void send_out(struct stream *stream, const struct tagger_writer *writer, struct buf *out)
{
    output_forward_write(stream->number, out->data, out->len);
    buf_done(out);
    if (writer->held.len > 0 && !TAKE_AND_SET(stream->self->holding, true)) {
        loop_timer_set(stream->self->flusher, HOLD_MS);
    }
}

static void pass_output(struct stream *stream, struct tagger_writer *writer, const char *data,
                        size_t len)
{
    struct buf out = {0};
    tagger_add(&stream->tagger, writer, data, len, &out);
    send_out(stream, writer, &out);
}

/* `pass` is tagger_tick or tagger_flush. Without a rank, it is for the launcher's own output. */
static void pass_held(struct launcher_supervisor *self, struct rank *rank,
                      __typeof__(tagger_flush) *pass)
{
    for (size_t i = 0; i < STREAMS; i++) {
        struct stream *stream = &self->streams[i];
        struct tagger_writer *writer = rank ? &rank->writers[i] : &stream->writer;
        struct buf out = {0};
        pass(&stream->tagger, writer, &out);
        send_out(stream, writer, &out);
    }
}

static void on_tick(void *arg)
{
    struct launcher_supervisor *self = arg;
    self->holding = false;
    VEC_EACH(rank, &self->ranks) {
        pass_held(self, *rank, tagger_tick);
    }
    pass_held(self, NULL, tagger_tick);
}

static void close_link(struct rank *rank)
{
    loop_source_free(TAKE(rank->source));
    fd_close(&rank->link);
}

static void advance(void *arg)
{
    struct launcher_supervisor *self = arg;
    self->rank_group.in_epilogue = 0;
    VEC_EACH(rank, &self->ranks) {
        self->rank_group.in_epilogue += (*rank)->in_epilogue && !(*rank)->ended;
    }
    const struct rank_group_action action = rank_group_step(&self->rank_group, clock_now_ms());
    int signal = action.ranks == RANK_GROUP_KILL ? SUPERVISOR_ORPHANED : SIGTERM;
    VEC_EACH(item, &self->ranks) {
        struct rank *rank = *item;
        if (rank->ended && action.release) {
            close_link(rank);
        } else if (!rank->ended && action.ranks != RANK_GROUP_LET_RUN &&
                   rank->last_signal != signal) {
            rank->last_signal = signal;
            kill(rank->rank_supervisor, signal);
        }
    }
    if ((action.kill_launcher || action.freeze_launcher) && self->launcher) {
        kill(-self->launcher, action.kill_launcher ? SIGKILL : SIGSTOP);
    }
    loop_timer_set(self->timer, action.wait_ms);
    if (action.done) {
        loop_quit(self->loop);
    }
}

static void note_failure(struct launcher_supervisor *self, struct proc_status status)
{
    script_report_failing(self->report_fd);
    rank_group_rank_failed(&self->rank_group, status, clock_now_ms());
}

static void note_end(struct rank *rank, const struct rank_message *end)
{
    struct launcher_supervisor *self = rank->self;
    rank->ended = true;
    rank_group_rank_ended(&self->rank_group, end->status);
    pass_held(self, rank, tagger_flush);

    char date[32];
    strftime(date, sizeof(date), "%Y-%m-%dT%H:%M:%S",
             gmtime_r(&(time_t){end->wall_ms / SECOND_MS}, &(struct tm){0}));
    SCOPED(freep) char *how = proc_status_text(end->status);
    SCOPED(freep)
    char *line = xasprintf("spotter: rank %d on %s %s at %s.%03dZ%s\n", rank->number,
                           self->args->host, how, date, (int)(end->wall_ms % SECOND_MS),
                           end->stopped ? ", after it was asked to stop" : "");
    pass_output(&self->streams[1], &self->voice, line, strlen(line));
}

/* A rank does not outlive its rank supervisor. */
static void note_lost_rank(struct rank *rank)
{
    close_link(rank);
    if (!rank->ended) {
        const struct rank_message end = {.status = {128 + SIGKILL, SIGKILL},
                                         .wall_ms = clock_wall_ms()};
        note_failure(rank->self, end.status);
        note_end(rank, &end);
    }
}

static void pass_cut_on(const struct launcher_supervisor *self, const char *payload, size_t len)
{
    struct file_id file;
    for (size_t at = 0; at + sizeof(file) <= len; at += sizeof(file)) {
        memcpy(&file, payload + at, sizeof(file));
        script_report_cut(self->report_fd, &file, 1);
    }
}

static void on_message(void *arg)
{
    struct rank *rank = arg;
    struct rank_packet packet;
    const struct rank_message *message = &packet.message;
    size_t len;
    if (!rank_socket_receive(rank->link, &packet, &len)) {
        note_lost_rank(rank);
        advance(rank->self);
        return;
    }
    size_t stream = message->number == STDERR_FILENO;
    switch (message->kind) {
    case RANK_HELLO:
        rank->number = message->number;
        snprintf(rank->tag, sizeof(rank->tag), "[rank %d] ", rank->number);
        return;
    case RANK_OUTPUT:
        pass_output(&rank->self->streams[stream], &rank->writers[stream], packet.payload, len);
        return;
    case RANK_CUT:
        pass_cut_on(rank->self, packet.payload, len);
        return;
    case RANK_THREATENED:
        rank->self->rank_group.threatened = true;
        break;
    case RANK_EXIT_HANG:
        rank->in_epilogue = message->number != MPI_EXIT_HANG_NOT_YET;
        /* With a daemon that answers, MPI_Abort would have returned. */
        if (message->number == MPI_EXIT_HANG_NAPPING && !rank->self->rank_group.threatened) {
            kill(rank->rank_supervisor, RANK_DISMISS);
        }
        break;
    case RANK_FAILED:
        note_failure(rank->self, message->status);
        break;
    case RANK_ENDED:
        if (message->status.code != 0) {
            note_failure(rank->self, message->status); /* it is new only if it could not start */
        }
        note_end(rank, message);
        if (ranks_code_for_launcher(message) == 0) {
            close_link(rank);
        }
        break;
    }
    advance(rank->self);
}

static void on_call(void *arg)
{
    struct launcher_supervisor *self = arg;
    int link;
    pid_t rank_supervisor;
    if (!rank_socket_accept(self->listener, &link, &rank_supervisor)) {
        return;
    }
    struct rank *rank = xcalloc(1, sizeof(*rank));
    *rank = (struct rank){
        .self = self,
        .rank_supervisor = rank_supervisor,
        .link = link,
        .source = loop_on_readable(self->loop, link, on_message, rank),
        .writers = {{.tag = rank->tag}, {.tag = rank->tag}},
    };
    VEC_PUSH(&self->ranks, rank);
    self->rank_group.started++;
    advance(self);
}

static bool pump(struct stream *stream)
{
    char chunk[RANK_PAYLOAD_BYTES];
    ssize_t len = read(stream->fd, chunk, sizeof(chunk));
    if (len > 0) {
        struct launcher_supervisor *self = stream->self;
        if (self->ranks.len == 0 && self->preamble.len < PREAMBLE_MAX_BYTES) {
            buf_add(&self->preamble, chunk, (size_t)len);
        }
        pass_output(stream, &stream->writer, chunk, (size_t)len);
    } else if (len == 0) {
        loop_source_free(TAKE(stream->source));
    }
    return len > 0;
}

static void on_launcher_output(void *stream)
{
    pump(stream);
}

static void on_child(void *arg)
{
    struct launcher_supervisor *self = arg;
    struct proc_status status;
    proc_reap();
    if (self->launcher && proc_ended(self->launcher, &status)) {
        self->launcher = 0;
        rank_group_launcher_ended(&self->rank_group, status, clock_now_ms());
        advance(self);
    }
}

static void on_stop(void *arg)
{
    struct launcher_supervisor *self = arg;
    output_forward_hurry();
    rank_group_stop(&self->rank_group);
    advance(self);
}

static void pass_signal(const struct launcher_supervisor *self, int signal)
{
    VEC_EACH(rank, &self->ranks) {
        if (!(*rank)->ended) {
            kill((*rank)->rank_supervisor, signal);
        }
    }
}

static void pass_usr1(void *self)
{
    pass_signal(self, SIGUSR1);
}

static void pass_usr2(void *self)
{
    pass_signal(self, SIGUSR2);
}

static bool open_stream(struct stream *stream, int *ret_write_fd, struct error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0) {
        return error_errno(err, errno, "create a pipe");
    }
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    stream->fd = ends[0];
    stream->source = loop_on_readable(stream->self->loop, ends[0], on_launcher_output, stream);
    *ret_write_fd = ends[1];
    return true;
}

static bool start(struct launcher_supervisor *self, struct error *err)
{
    SCOPED(fd_close) int out = -1;
    SCOPED(fd_close) int errors = -1;
    if (!loop_new(&self->loop, err) || !rank_socket_listen(&self->listener, err) ||
        !open_stream(&self->streams[0], &out, err) ||
        !open_stream(&self->streams[1], &errors, err)) {
        return false;
    }
    loop_on_signal(self->loop, SIGTERM, on_stop, self);
    loop_on_signal(self->loop, SIGUSR1, pass_usr1, self);
    loop_on_signal(self->loop, SIGUSR2, pass_usr2, self);
    loop_on_signal(self->loop, SIGCHLD, on_child, self);
    loop_on_readable(self->loop, self->listener, on_call, self);
    self->timer = loop_timer(self->loop, advance, self);
    self->flusher = loop_timer(self->loop, on_tick, self);
    proc_become_reaper();
    /* A scheduler signals every process, and mpirun would take MPI from the ranks that save. */
    int unheard = scheduler_runs_our_task() ? SIGTERM : 0;
    const struct proc_options options = {.argv = self->args->launcher.items,
                                         .fds = (int[]){STDIN_FILENO, out, errors},
                                         .fd_count = 3,
                                         .new_session = true,
                                         .death_signal = SIGKILL,
                                         .blocked_signal = unheard};
    return proc_spawn(&options, &self->launcher, err);
}

/* Open MPI's messages are prose, in which no line looks like an error. */
static void repeat_complaint(struct launcher_supervisor *self)
{
    SCOPED(freep) char *complaint = mpirun_complaint(buf_str(&self->preamble));
    if (complaint && self->ranks.len == 0 && self->rank_group.status.code != 0) {
        SCOPED(freep) char *line = xasprintf("spotter: Open MPI started no rank: %s\n", complaint);
        pass_output(&self->streams[1], &self->voice, line, strlen(line));
    }
}

static struct proc_status supervise_launcher(const struct rank_args *args)
{
    SCOPED(launcher_supervisor_done)
    struct launcher_supervisor self = {
        .args = args,
        .rank_group = {.grace_ms = args->grace_ms, .serves_others = args->serves_others},
        .report_fd = script_report_inherit(),
        .listener = -1,
        .streams = {{&self, STDOUT_FILENO, .fd = -1, .writer.tag = ""},
                    {&self, STDERR_FILENO, .fd = -1, .writer.tag = ""}},
        .voice.tag = "",
    };
    output_forward_begin();
    struct error err;
    if (!start(&self, &err)) {
        log_error("%s", err.text);
        return (struct proc_status){.code = EXIT_FAILURE};
    }
    loop_run(self.loop);
    for (size_t i = 0; i < STREAMS; i++) {
        for (int reads = 0; reads < DRAIN_READS && pump(&self.streams[i]);) {
            reads++; /* a process that the launcher left behind may write without end */
        }
    }
    pass_held(&self, NULL, tagger_flush);
    repeat_complaint(&self);
    return rank_group_status(&self.rank_group);
}

int launcher_supervisor_main(const struct rank_args *args)
{
    const struct proc_status status = supervise_launcher(args);
    if (status.signal) {
        prctl(PR_SET_DUMPABLE, 0); /* a core file of ours would replace the rank's */
        signal(status.signal, SIG_DFL);
        sigset_t only;
        sigemptyset(&only);
        sigaddset(&only, status.signal);
        sigprocmask(SIG_UNBLOCK, &only, NULL);
        raise(status.signal);
    }
    return status.code;
}
