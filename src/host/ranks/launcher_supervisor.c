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
#include "host/process/output_forward.h"
#include "host/process/supervisor.h"
#include "host/ranks/mpi_exit_hang.h"
#include "host/ranks/rank_socket.h"
#include "launch/cohort.h"
#include "launch/mpirun.h"
#include "launch/tagger.h"

enum { HOLD_MS = 100, STREAMS = 2, DRAIN_READS = 64, PREAMBLE_MAX_BYTES = 64 * 1024 };

struct rank {
    struct hub *hub;
    int number;
    char tag[32];
    pid_t minder;
    int link;
    struct loop_source *source; /* NULL once the link is closed */
    struct tagger_writer writers[STREAMS];
    int last_signal;
    bool in_epilogue;
    bool ended;
};

/* Of the launcher's own output. */
struct stream {
    struct hub *hub;
    int number;
    int fd;
    struct loop_source *source;
    struct tagger_writer writer;
    struct tagger tagger; /* for all that goes to our stream of this number */
};

struct hub {
    const struct ranks_orders *orders;
    struct loop *loop;
    struct cohort cohort;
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

static void hub_done(struct hub *hub)
{
    loop_free(hub->loop);
    VEC_EACH(rank, &hub->ranks) {
        fd_close(&(*rank)->link);
        buf_done(&(*rank)->writers[0].held);
        buf_done(&(*rank)->writers[1].held);
        free(*rank);
    }
    free(hub->ranks.items);
    for (size_t i = 0; i < STREAMS; i++) {
        fd_close(&hub->streams[i].fd);
        buf_done(&hub->streams[i].writer.held);
    }
    buf_done(&hub->voice.held);
    buf_done(&hub->preamble);
    fd_close(&hub->listener);
}

static void send_out(struct stream *stream, const struct tagger_writer *writer, struct buf *out)
{
    relay_write(stream->number, out->data, out->len);
    buf_done(out);
    if (writer->held.len > 0 && !TAKE_AND_SET(stream->hub->holding, true)) {
        loop_timer_set(stream->hub->flusher, HOLD_MS);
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
static void pass_held(struct hub *hub, struct rank *rank, __typeof__(tagger_flush) *pass)
{
    for (size_t i = 0; i < STREAMS; i++) {
        struct stream *stream = &hub->streams[i];
        struct tagger_writer *writer = rank ? &rank->writers[i] : &stream->writer;
        struct buf out = {0};
        pass(&stream->tagger, writer, &out);
        send_out(stream, writer, &out);
    }
}

static void on_tick(void *arg)
{
    struct hub *hub = arg;
    hub->holding = false;
    VEC_EACH(rank, &hub->ranks) {
        pass_held(hub, *rank, tagger_tick);
    }
    pass_held(hub, NULL, tagger_tick);
}

static void close_link(struct rank *rank)
{
    loop_source_free(TAKE(rank->source));
    fd_close(&rank->link);
}

static void advance(void *arg)
{
    struct hub *hub = arg;
    hub->cohort.in_epilogue = 0;
    VEC_EACH(rank, &hub->ranks) {
        hub->cohort.in_epilogue += (*rank)->in_epilogue && !(*rank)->ended;
    }
    const struct cohort_wish wish = cohort_step(&hub->cohort, clock_now_ms());
    int signal = wish.ranks == COHORT_KILL ? SUPERVISOR_ORPHANED : SIGTERM;
    VEC_EACH(item, &hub->ranks) {
        struct rank *rank = *item;
        if (rank->ended && wish.release) {
            close_link(rank);
        } else if (!rank->ended && wish.ranks != COHORT_LET_RUN && rank->last_signal != signal) {
            rank->last_signal = signal;
            kill(rank->minder, signal);
        }
    }
    if ((wish.kill_launcher || wish.freeze_launcher) && hub->launcher) {
        kill(-hub->launcher, wish.kill_launcher ? SIGKILL : SIGSTOP);
    }
    loop_timer_set(hub->timer, wish.wait_ms);
    if (wish.done) {
        loop_quit(hub->loop);
    }
}

static void tell_train(const void *files, size_t len)
{
    struct error ignored; /* without train there is nobody to tell */
    fd_write_all(SUPERVISOR_NEWS_FD, files, len, &ignored);
}

static void note_failure(struct hub *hub, struct proc_status status)
{
    tell_train(&(struct file_id){0}, sizeof(struct file_id));
    cohort_rank_failed(&hub->cohort, status, clock_now_ms());
}

static void note_end(struct rank *rank, const struct ranks_message *end)
{
    struct hub *hub = rank->hub;
    rank->ended = true;
    cohort_rank_ended(&hub->cohort, end->status);
    pass_held(hub, rank, tagger_flush);

    char date[32];
    strftime(date, sizeof(date), "%Y-%m-%dT%H:%M:%S",
             gmtime_r(&(time_t){end->wall_ms / SECOND_MS}, &(struct tm){0}));
    SCOPED(freep) char *how = proc_status_text(end->status);
    SCOPED(freep)
    char *line = xasprintf("spotter: rank %d on %s %s at %s.%03dZ%s\n", rank->number,
                           hub->orders->host, how, date, (int)(end->wall_ms % SECOND_MS),
                           end->stopped ? ", after it was asked to stop" : "");
    pass_output(&hub->streams[1], &hub->voice, line, strlen(line));
}

/* A rank does not outlive its minder. */
static void note_lost_minder(struct rank *rank)
{
    close_link(rank);
    if (!rank->ended) {
        const struct ranks_message end = {.status = {128 + SIGKILL, SIGKILL},
                                          .wall_ms = clock_wall_ms()};
        note_failure(rank->hub, end.status);
        note_end(rank, &end);
    }
}

static void on_message(void *arg)
{
    struct rank *rank = arg;
    struct ranks_packet packet;
    const struct ranks_message *message = &packet.message;
    size_t len;
    if (!ranks_link_receive(rank->link, &packet, &len)) {
        note_lost_minder(rank);
        advance(rank->hub);
        return;
    }
    size_t stream = message->number == STDERR_FILENO;
    switch (message->kind) {
    case RANKS_HELLO:
        rank->number = message->number;
        snprintf(rank->tag, sizeof(rank->tag), "[rank %d] ", rank->number);
        return;
    case RANKS_OUTPUT:
        pass_output(&rank->hub->streams[stream], &rank->writers[stream], packet.payload, len);
        return;
    case RANKS_CUT:
        tell_train(packet.payload, len);
        return;
    case RANKS_THREATENED:
        rank->hub->cohort.threatened = true;
        break;
    case RANKS_EPILOGUE:
        rank->in_epilogue = message->number != EPILOGUE_NOT_YET;
        /* With a daemon that answers, MPI_Abort would have returned. */
        if (message->number == EPILOGUE_NAPPING && !rank->hub->cohort.threatened) {
            kill(rank->minder, RANKS_DISMISS);
        }
        break;
    case RANKS_FAILED:
        note_failure(rank->hub, message->status);
        break;
    case RANKS_ENDED:
        if (message->status.code != 0) {
            note_failure(rank->hub, message->status); /* news only if it could not start */
        }
        note_end(rank, message);
        if (ranks_code_for_launcher(message) == 0) {
            close_link(rank);
        }
        break;
    }
    advance(rank->hub);
}

static void on_call(void *arg)
{
    struct hub *hub = arg;
    int link;
    pid_t minder;
    if (!ranks_link_accept(hub->listener, &link, &minder)) {
        return;
    }
    struct rank *rank = xcalloc(1, sizeof(*rank));
    *rank = (struct rank){
        .hub = hub,
        .minder = minder,
        .link = link,
        .source = loop_on_readable(hub->loop, link, on_message, rank),
        .writers = {{.tag = rank->tag}, {.tag = rank->tag}},
    };
    VEC_PUSH(&hub->ranks, rank);
    hub->cohort.started++;
    advance(hub);
}

static bool pump(struct stream *stream)
{
    char chunk[RANKS_PAYLOAD_BYTES];
    ssize_t len = read(stream->fd, chunk, sizeof(chunk));
    if (len > 0) {
        struct hub *hub = stream->hub;
        if (hub->ranks.len == 0 && hub->preamble.len < PREAMBLE_MAX_BYTES) {
            buf_add(&hub->preamble, chunk, (size_t)len);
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
    struct hub *hub = arg;
    struct proc_status status;
    proc_reap();
    if (hub->launcher && proc_ended(hub->launcher, &status)) {
        hub->launcher = 0;
        cohort_launcher_ended(&hub->cohort, status, clock_now_ms());
        advance(hub);
    }
}

static void on_stop(void *arg)
{
    struct hub *hub = arg;
    relay_hurry();
    cohort_stop(&hub->cohort);
    advance(hub);
}

static void pass_signal(const struct hub *hub, int signal)
{
    VEC_EACH(rank, &hub->ranks) {
        if (!(*rank)->ended) {
            kill((*rank)->minder, signal);
        }
    }
}

static void pass_usr1(void *hub)
{
    pass_signal(hub, SIGUSR1);
}

static void pass_usr2(void *hub)
{
    pass_signal(hub, SIGUSR2);
}

static bool open_stream(struct stream *stream, int *ret_write_fd, struct error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0) {
        return error_errno(err, errno, "create a pipe");
    }
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    stream->fd = ends[0];
    stream->source = loop_on_readable(stream->hub->loop, ends[0], on_launcher_output, stream);
    *ret_write_fd = ends[1];
    return true;
}

static bool start(struct hub *hub, struct error *err)
{
    SCOPED(fd_close) int out = -1;
    SCOPED(fd_close) int errors = -1;
    if (!loop_new(&hub->loop, err) || !ranks_link_listen(&hub->listener, err) ||
        !open_stream(&hub->streams[0], &out, err) || !open_stream(&hub->streams[1], &errors, err)) {
        return false;
    }
    loop_on_signal(hub->loop, SIGTERM, on_stop, hub);
    loop_on_signal(hub->loop, SIGUSR1, pass_usr1, hub);
    loop_on_signal(hub->loop, SIGUSR2, pass_usr2, hub);
    loop_on_signal(hub->loop, SIGCHLD, on_child, hub);
    loop_on_readable(hub->loop, hub->listener, on_call, hub);
    hub->timer = loop_timer(hub->loop, advance, hub);
    hub->flusher = loop_timer(hub->loop, on_tick, hub);
    proc_become_reaper();
    /* Slurm signals every process of a job, and mpirun would take MPI from the ranks that save. */
    int unheard = getenv(SUPERVISOR_SLURM_VARIABLE) ? SIGTERM : 0;
    const struct proc_options options = {.argv = hub->orders->launcher.items,
                                         .fds = (int[]){STDIN_FILENO, out, errors},
                                         .fd_count = 3,
                                         .new_session = true,
                                         .death_signal = SIGKILL,
                                         .blocked_signal = unheard};
    return proc_spawn(&options, &hub->launcher, err);
}

/* Open MPI's messages are prose, in which no line looks like an error. */
static void repeat_complaint(struct hub *hub)
{
    SCOPED(freep) char *complaint = mpirun_complaint(buf_str(&hub->preamble));
    if (complaint && hub->ranks.len == 0 && hub->cohort.status.code != 0) {
        SCOPED(freep) char *line = xasprintf("spotter: Open MPI started no rank: %s\n", complaint);
        pass_output(&hub->streams[1], &hub->voice, line, strlen(line));
    }
}

static struct proc_status run_hub(const struct ranks_orders *orders)
{
    SCOPED(hub_done)
    struct hub hub = {
        .orders = orders,
        .cohort = {.grace_ms = orders->grace_ms, .serves_others = orders->serves_others},
        .listener = -1,
        .streams = {{&hub, STDOUT_FILENO, .fd = -1, .writer.tag = ""},
                    {&hub, STDERR_FILENO, .fd = -1, .writer.tag = ""}},
        .voice.tag = "",
    };
    fcntl(SUPERVISOR_NEWS_FD, F_SETFD, FD_CLOEXEC);
    relay_begin();
    struct error err;
    if (!start(&hub, &err)) {
        log_error("%s", err.text);
        return (struct proc_status){.code = EXIT_FAILURE};
    }
    loop_run(hub.loop);
    for (size_t i = 0; i < STREAMS; i++) {
        for (int reads = 0; reads < DRAIN_READS && pump(&hub.streams[i]);) {
            reads++; /* a process that the launcher left behind may write without end */
        }
    }
    pass_held(&hub, NULL, tagger_flush);
    repeat_complaint(&hub);
    return cohort_status(&hub.cohort);
}

int ranks_hub_main(const struct ranks_orders *orders)
{
    const struct proc_status status = run_hub(orders);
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
