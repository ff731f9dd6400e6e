#include "host/agent/agent_terminal.h"

#include <sys/socket.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/mem.h"
#include "spec/layout.h"
#include "sys/pty.h"
#include "sys/unix_socket.h"

enum { END_INPUT_EVERY_MS = 200 };

struct agent_terminal {
    int master;
    int link;
    struct loop_source *on_hang_up; /* NULL once the user is gone */
    struct loop_source *timer;
};

static void end_input(void *arg)
{
    struct agent_terminal *terminal = arg;
    loop_source_free(TAKE(terminal->on_hang_up));
    if (pty_awaits_input(terminal->master)) {
        pty_type_end(terminal->master);
    }
    loop_timer_set(terminal->timer, END_INPUT_EVERY_MS);
}

struct agent_terminal *agent_terminal_open(struct loop *loop, const char *job_dir)
{
    SCOPED(fd_close) int link = unix_socket_connect(job_dir, LAYOUT_TERMINAL, SOCK_NONBLOCK);
    if (link < 0) {
        return NULL;
    }
    SCOPED(fd_close) int master = pty_open();
    if (master < 0 || !unix_socket_send_fds(link, &master, 1)) {
        log_warning("the script gets no terminal: %m");
        return NULL;
    }
    struct agent_terminal *terminal = xmalloc(sizeof(*terminal));
    *terminal = (struct agent_terminal){.master = TAKE_FD(master), .link = TAKE_FD(link)};
    terminal->on_hang_up = loop_on_readable(loop, terminal->link, end_input, terminal);
    terminal->timer = loop_timer(loop, end_input, terminal);
    return terminal;
}

void agent_terminal_free(struct agent_terminal *terminal)
{
    if (terminal) {
        loop_source_free(terminal->on_hang_up);
        loop_source_free(terminal->timer);
        fd_close(&terminal->link);
        fd_close(&terminal->master);
        free(terminal);
    }
}

const int *agent_terminal_master(const struct agent_terminal *terminal)
{
    return terminal ? &terminal->master : NULL;
}

void agent_terminal_script_started(const struct agent_terminal *terminal)
{
    if (terminal) {
        send(terminal->link, "", 1, MSG_NOSIGNAL);
    }
}

bool agent_terminal_awaits_user(const struct agent_terminal *terminal)
{
    return terminal && terminal->on_hang_up && pty_awaits_input(terminal->master);
}
