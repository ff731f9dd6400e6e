#include "sys/pty.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "base/fs.h"

#define OPEN_FLAGS (O_RDWR | O_NOCTTY | O_CLOEXEC)

int pty_open(void)
{
    SCOPED(fd_close) int master = posix_openpt(OPEN_FLAGS);
    struct termios modes;
    if (master < 0 || unlockpt(master) < 0 || tcgetattr(master, &modes) < 0) {
        return -1;
    }
    modes.c_oflag &= ~(tcflag_t)OPOST;
    modes.c_cc[VSUSP] = _POSIX_VDISABLE;
    modes.c_iflag |= IUTF8;
    return tcsetattr(master, TCSANOW, &modes) == 0 ? TAKE_FD(master) : -1;
}

int pty_open_slave(int master)
{
    return ioctl(master, TIOCGPTPEER, OPEN_FLAGS);
}

void pty_copy_size(int master, int from)
{
    struct winsize size;
    if (ioctl(from, TIOCGWINSZ, &size) == 0) {
        ioctl(master, TIOCSWINSZ, &size);
    }
}

/* A line editor leaves canonical mode for as long as it prompts. A plain reader holds the
 * terminal's read lock while it waits, and Linux then refuses us even a read of no bytes. */
bool pty_awaits_input(int master)
{
    SCOPED(fd_close) int slave = ioctl(master, TIOCGPTPEER, OPEN_FLAGS | O_NONBLOCK);
    struct termios modes;
    int unread;
    char none;
    if (slave < 0 || tcgetattr(slave, &modes) < 0 || ioctl(slave, FIONREAD, &unread) < 0 ||
        unread > 0) {
        return false;
    }
    return !(modes.c_lflag & ICANON) || (read(slave, &none, 0) < 0 && errno == EAGAIN);
}

void pty_type_end(int master)
{
    struct termios modes;
    if (tcgetattr(master, &modes) == 0) {
        (void)!write(master, &modes.c_cc[VEOF], 1);
    }
}
