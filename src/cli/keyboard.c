#include "cli/keyboard.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <termios.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/path.h"
#include "cli/job_flags.h"
#include "spec/layout.h"
#include "sys/pty.h"
#include "sys/unix_socket.h"

enum { RETRY_MS = 50, CHUNK_BYTES = 1024 };

struct keyboard {
    char *path;
    int listener;
    struct loop *loop;
    struct loop_source *on_call;
    struct loop_source *retry;

    /* These last for one attempt. */
    int link;
    int master;
    struct loop_source *on_link;
    struct loop_source *on_keys;
    struct buf unsent;
    bool is_raw;
    struct termios modes; /* to go back to */
};

static const char *obstacle(const struct spec *spec)
{
    struct stat input;
    if (spec->backend) {
        return "cannot reach a cluster's node; run it on a node with --backend local, or use "
               "'spotter exec'";
    }
    if (spec->hosts.len > 1 || job_flags_has_launcher(spec->request)) {
        return "gives the terminal to one process; leave out --hosts and --launcher";
    }
    if (!isatty(STDIN_FILENO) && (fstat(STDIN_FILENO, &input) < 0 || !S_ISFIFO(input.st_mode))) {
        return "needs a terminal or a pipe as its standard input; with ssh, add -t";
    }
    return NULL;
}

bool keyboard_new(const struct spec *spec, const char *job_dir, struct keyboard **ret_keyboard,
                  struct error *err)
{
    const char *why = obstacle(spec);
    int listener;
    if (why) {
        return error_set(err, ERROR_INVALID, "--interactive %s", why);
    }
    if (!unix_socket_listen(job_dir, LAYOUT_TERMINAL, 0600, &listener, err)) {
        return error_wrap(err, "--interactive");
    }
    *ret_keyboard = xmalloc(sizeof(**ret_keyboard));
    **ret_keyboard =
        (struct keyboard){path_join(job_dir, LAYOUT_TERMINAL), listener, .link = -1, .master = -1};
    return true;
}

/* The script's terminal echoes, edits and signals. Output is still ours to process. */
static void make_raw(struct keyboard *keyboard)
{
    if (tcgetattr(STDIN_FILENO, &keyboard->modes) == 0) {
        struct termios raw = keyboard->modes;
        cfmakeraw(&raw);
        raw.c_oflag = keyboard->modes.c_oflag;
        keyboard->is_raw = tcsetattr(STDIN_FILENO, TCSANOW, &raw) == 0;
    }
}

static void hang_up(struct keyboard *keyboard)
{
    if (TAKE_AND_SET(keyboard->is_raw, false)) {
        tcsetattr(STDIN_FILENO, TCSANOW, &keyboard->modes);
    }
    loop_source_free(TAKE(keyboard->on_link));
    loop_source_free(TAKE(keyboard->on_keys));
    fd_close(&keyboard->link);
    fd_close(&keyboard->master);
    buf_done(&keyboard->unsent);
}

void keyboard_stop(struct keyboard *keyboard)
{
    if (keyboard) {
        hang_up(keyboard);
        loop_source_free(TAKE(keyboard->on_call));
        loop_source_free(TAKE(keyboard->retry));
        fd_close(&keyboard->listener);
    }
}

void keyboard_free(struct keyboard *keyboard)
{
    if (keyboard) {
        keyboard_stop(keyboard);
        unlink(keyboard->path);
        free(keyboard->path);
        free(keyboard);
    }
}

static void read_keys(void *arg);

/* No more is read while the script's terminal is full. */
static void send_keys(void *arg)
{
    struct keyboard *keyboard = arg;
    struct buf *unsent = &keyboard->unsent;
    ssize_t sent = unsent->len > 0 ? write(keyboard->master, unsent->data, unsent->len) : 0;
    if (sent > 0) {
        buf_consume(unsent, (size_t)sent);
    }
    if (unsent->len > 0) {
        loop_source_free(TAKE(keyboard->on_keys));
        loop_timer_set(keyboard->retry, RETRY_MS);
    } else if (!keyboard->on_keys && keyboard->master >= 0) {
        keyboard->on_keys = loop_on_readable(keyboard->loop, STDIN_FILENO, read_keys, keyboard);
    }
}

static void read_keys(void *arg)
{
    struct keyboard *keyboard = arg;
    char keys[CHUNK_BYTES];
    ssize_t len = read(STDIN_FILENO, keys, sizeof(keys));
    if (len > 0) {
        buf_add(&keyboard->unsent, keys, (size_t)len);
        send_keys(keyboard);
    } else if (len == 0 || errno != EAGAIN) {
        keyboard_stop(keyboard);
    }
}

static void copy_size(void *arg)
{
    pty_copy_size(((const struct keyboard *)arg)->master, STDIN_FILENO);
}

static void read_link(void *arg)
{
    struct keyboard *keyboard = arg;
    char started;
    if (keyboard->master < 0 && unix_socket_receive_fds(keyboard->link, &keyboard->master, 1)) {
        fcntl(keyboard->master, F_SETFL, O_NONBLOCK);
        copy_size(keyboard);
    } else if (keyboard->master >= 0 && read(keyboard->link, &started, 1) == 1) {
        make_raw(keyboard);
        send_keys(keyboard);
    } else {
        hang_up(keyboard);
    }
}

static void take_call(void *arg)
{
    struct keyboard *keyboard = arg;
    hang_up(keyboard);
    keyboard->link = accept4(keyboard->listener, NULL, NULL, SOCK_CLOEXEC);
    if (keyboard->link >= 0) {
        keyboard->on_link = loop_on_readable(keyboard->loop, keyboard->link, read_link, keyboard);
    }
}

/* The signal would end this process and leave the job running, but also leave the terminal raw. */
static void leave(void *keyboard)
{
    keyboard_free(keyboard);
    _exit(128 + SIGHUP);
}

void keyboard_start(struct keyboard *keyboard, struct loop *loop)
{
    if (keyboard) {
        keyboard->loop = loop;
        keyboard->on_call = loop_on_readable(loop, keyboard->listener, take_call, keyboard);
        keyboard->retry = loop_timer(loop, send_keys, keyboard);
        loop_on_signal(loop, SIGWINCH, copy_size, keyboard);
        loop_on_signal(loop, SIGHUP, leave, keyboard);
    }
}
