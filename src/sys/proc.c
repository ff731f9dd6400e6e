#include "sys/proc.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "base/vec.h"

#define DEFAULT_PATH "/usr/local/bin:/usr/bin:/bin"

struct tracked {
    pid_t pid;
    bool ended;
    int wait_status;
};

/* Held around fork and waitpid, so that no thread collects a child before it is in the table. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static VEC(struct tracked) table;
static struct rlimit first_file_limit; /* all zeros until it is raised */

static struct tracked *find(pid_t pid)
{
    VEC_EACH(entry, &table) {
        if (entry->pid == pid) {
            return entry;
        }
    }
    return NULL;
}

static void drop(struct tracked *entry)
{
    *entry = table.items[--table.len];
}

void proc_track(pid_t pid)
{
    pthread_mutex_lock(&lock);
    if (!find(pid)) {
        VEC_PUSH(&table, (struct tracked){.pid = pid});
    }
    pthread_mutex_unlock(&lock);
}

void proc_forget(pid_t pid)
{
    pthread_mutex_lock(&lock);
    struct tracked *entry = find(pid);
    if (entry) {
        drop(entry);
    }
    pthread_mutex_unlock(&lock);
}

bool proc_is_tracked(pid_t pid)
{
    pthread_mutex_lock(&lock);
    bool tracked = find(pid) != NULL;
    pthread_mutex_unlock(&lock);
    return tracked;
}

bool proc_ended(pid_t pid, struct proc_status *ret_status)
{
    pthread_mutex_lock(&lock);
    struct tracked *entry = find(pid);
    bool ended = entry && (entry->ended || waitpid(pid, &entry->wait_status, WNOHANG) == pid);
    if (ended) {
        int raw = entry->wait_status;
        *ret_status = WIFSIGNALED(raw) ? (struct proc_status){128 + WTERMSIG(raw), WTERMSIG(raw)}
                                       : (struct proc_status){WEXITSTATUS(raw), 0};
        drop(entry);
    }
    pthread_mutex_unlock(&lock);
    return ended;
}

void proc_become_reaper(void)
{
    prctl(PR_SET_CHILD_SUBREAPER, 1);
}

bool proc_reap(void)
{
    pthread_mutex_lock(&lock);
    int raw;
    pid_t pid;
    while ((pid = waitpid(-1, &raw, WNOHANG)) > 0) {
        struct tracked *entry = find(pid);
        if (entry) {
            *entry = (struct tracked){pid, true, raw};
        }
    }
    pthread_mutex_unlock(&lock);
    return pid == 0;
}

char *proc_which(const char *name, char *const *env)
{
    const char *search = NULL;
    for (env = env ?: environ; *env && !search; env++) {
        search = str_after(*env, "PATH=");
    }
    SCOPED(strv_done) struct strv dirs = {0};
    strv_split(&dirs, search ?: DEFAULT_PATH, ":");
    VEC_EACH(dir, &dirs) {
        SCOPED(freep) char *path = path_join(*dir, name);
        if (fs_is_file(path) && access(path, X_OK) == 0) {
            return path_absolute(path);
        }
    }
    return NULL;
}

/* Between fork and exec, only async-signal-safe calls are allowed. */
static int child_park(const struct proc_options *options, int fd)
{
    return fcntl(fd, F_DUPFD_CLOEXEC, (int)MAX(options->fd_count, 3));
}

/* `parked` has room for each of the descriptors. */
static bool child_place_fds(const struct proc_options *options, int *parked)
{
    for (size_t i = 0; i < options->fd_count; i++) {
        int fd = options->fds[i] >= 0 ? options->fds[i] : open("/dev/null", O_RDWR | O_CLOEXEC);
        parked[i] = child_park(options, fd);
    }
    for (size_t i = 0; i < options->fd_count; i++) {
        if (dup2(parked[i], (int)i) < 0) {
            return false;
        }
    }
    int first = (int)MAX(options->fd_count, 3);
    if (options->only_these_fds && close_range((unsigned)first, ~0U, CLOSE_RANGE_CLOEXEC) < 0) {
        for (int fd = first; fd < 1024; fd++) { /* kernels before 5.11 */
            fcntl(fd, F_SETFD, FD_CLOEXEC);
        }
    }
    return true;
}

static void reset_file_limit(void)
{
    if (first_file_limit.rlim_cur > 0) {
        setrlimit(RLIMIT_NOFILE, &first_file_limit);
    }
}

static void reset_signals(int blocked_signal)
{
    for (int number = 1; number < NSIG; number++) {
        signal(number, SIG_DFL);
    }
    sigset_t blocked;
    sigemptyset(&blocked);
    if (blocked_signal) {
        sigaddset(&blocked, blocked_signal);
    }
    sigprocmask(SIG_SETMASK, &blocked, NULL);
}

static _Noreturn void child_exec(const struct proc_options *options, const char *program,
                                 pid_t parent, int *parked, int report_fd)
{
    report_fd = child_park(options, report_fd);
    if (options->new_session) {
        setsid();
    }
    if (options->death_signal) {
        prctl(PR_SET_PDEATHSIG, options->death_signal);
        if (getppid() != parent) {
            _exit(1);
        }
    }
    if (options->in_foreground) {
        signal(SIGTTOU, SIG_IGN);
        setpgid(0, 0);
        tcsetpgrp(options->fds[0], getpid());
    }
    reset_signals(options->blocked_signal);
    if (child_place_fds(options, parked) && (!options->cwd || chdir(options->cwd) == 0)) {
        reset_file_limit();
        execve(program, options->argv, options->env ?: environ);
    }
    int code = errno;
    _exit(write(report_fd, &code, sizeof(code)) < 0 ? 126 : 127);
}

size_t proc_allow_files(size_t count)
{
    struct rlimit limit = {0};
    pthread_mutex_lock(&lock);
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur < count) {
        first_file_limit = first_file_limit.rlim_cur > 0 ? first_file_limit : limit;
        limit.rlim_cur = MIN(count, limit.rlim_max);
        setrlimit(RLIMIT_NOFILE, &limit);
    }
    pthread_mutex_unlock(&lock);
    return limit.rlim_cur;
}

static bool wait_until(pid_t pid, int64_t deadline_ms, struct proc_status *ret_status)
{
    for (int64_t pause_ms = 1; !proc_ended(pid, ret_status); pause_ms = MIN(pause_ms + 1, 50)) {
        if (clock_now_ms() >= deadline_ms) {
            return false;
        }
        clock_sleep_ms(pause_ms);
    }
    return true;
}

/* For a child that is about to end. One stuck in the kernel is left behind. */
static void discard(pid_t pid)
{
    struct proc_status status;
    if (!wait_until(pid, clock_now_ms() + SECOND_MS, &status)) {
        proc_forget(pid);
    }
}

static char *locate(const char *name, char *const *env, struct error *err)
{
    char *program = strchr(name, '/') ? xstrdup(name) : proc_which(name, env);
    if (!program) {
        (void)error_set(err, ERROR_NOT_FOUND, "run %s: not found on PATH", name);
    }
    return program;
}

bool proc_replace(char *const *argv, char *const *env, struct error *err)
{
    SCOPED(freep) char *program = locate(argv[0], env, err);
    if (!program) {
        return false;
    }
    reset_signals(0);
    reset_file_limit();
    execve(program, argv, env);
    return error_errno(err, errno, "run %s", argv[0]);
}

bool proc_spawn(const struct proc_options *options, pid_t *ret_pid, struct error *err)
{
    SCOPED(freep) int *parked = xcalloc(options->fd_count + 1, sizeof(*parked));
    const char *name = options->program ?: options->argv[0];
    SCOPED(freep) char *program = locate(name, options->env, err);
    if (!program) {
        return false;
    }
    int report[2];
    if (pipe2(report, O_CLOEXEC) < 0) {
        return error_errno(err, errno, "run %s: pipe", name);
    }
    pid_t parent = getpid();
    pthread_mutex_lock(&lock);
    pid_t pid = fork();
    if (pid == 0) {
        child_exec(options, program, parent, parked, report[1]);
    }
    int code = errno;
    if (pid > 0) {
        VEC_PUSH(&table, (struct tracked){.pid = pid});
    }
    pthread_mutex_unlock(&lock);
    close(report[1]);
    bool failed = pid < 0 || TEMP_FAILURE_RETRY(read(report[0], &code, sizeof(code))) > 0;
    close(report[0]);
    if (failed) {
        if (pid > 0) {
            discard(pid);
        }
        return error_errno(err, code, "run %s", name);
    }
    *ret_pid = pid;
    return true;
}

static bool read_streams(const int fds[2], struct buf *const outs[2], int64_t deadline_ms,
                         size_t limit, struct error *err)
{
    struct pollfd polls[] = {{.fd = fds[0], .events = POLLIN}, {.fd = fds[1], .events = POLLIN}};
    for (int64_t left_ms;
         (polls[0].fd >= 0 || polls[1].fd >= 0) && (left_ms = deadline_ms - clock_now_ms()) > 0;) {
        int ready = poll(polls, 2, (int)MIN(left_ms, MINUTE_MS));
        for (size_t i = 0; ready > 0 && i < 2; i++) {
            char chunk[16 * 1024];
            ssize_t n = polls[i].revents ? read(polls[i].fd, chunk, sizeof(chunk)) : -1;
            if (n > 0) {
                buf_add(outs[i], chunk, (size_t)n);
            } else if (polls[i].revents) {
                polls[i].fd = -1;
            }
            if (outs[i]->len > limit) {
                return error_set(err, ERROR_INVALID, "printed more than the limit of %s",
                                 units_size((int64_t)limit).text);
            }
        }
    }
    return true;
}

bool proc_capture(const struct proc_options *options, int64_t timeout_ms, size_t limit,
                  struct proc_capture *capture, struct error *err)
{
    int64_t deadline_ms = clock_now_ms() + timeout_ms;
    int out[2] = {-1, -1};
    int errors[2] = {-1, -1};
    struct proc_options piped = *options;
    bool ok = (pipe2(out, O_CLOEXEC) == 0 && pipe2(errors, O_CLOEXEC) == 0) ||
              error_errno(err, errno, "run %s: pipe", options->argv[0]);
    const int fds[] = {options->fd_count > 0 ? options->fds[0] : -1, out[1], errors[1]};
    piped.fds = fds;
    piped.fd_count = ARRAY_LEN(fds);
    piped.new_session = true;
    piped.death_signal = SIGKILL;
    pid_t pid = 0;
    ok = ok && proc_spawn(&piped, &pid, err);
    fd_close(&out[1]);
    fd_close(&errors[1]);
    if (ok) {
        ok = read_streams((int[]){out[0], errors[0]},
                          (struct buf *[]){&capture->out, &capture->errors}, deadline_ms, limit,
                          err) &&
             (wait_until(pid, deadline_ms, &capture->status) ||
              error_set(err, ERROR_TRANSIENT, "no answer within %s", units_time(timeout_ms).text));
        if (!ok) {
            kill(-pid, SIGKILL);
            discard(pid);
            error_wrap(err, "run %s", options->argv[0]);
        }
    }
    fd_close(&out[0]);
    fd_close(&errors[0]);
    return ok;
}

void proc_capture_done(struct proc_capture *capture)
{
    buf_done(&capture->out);
    buf_done(&capture->errors);
}

char *proc_status_text(struct proc_status status)
{
    if (status.signal == 0) {
        return xasprintf("exited with code %d", status.code);
    }
    const char *name = sigabbrev_np(status.signal);
    return name ? xasprintf("killed by SIG%s", name)
                : xasprintf("killed by signal %d", status.signal);
}
