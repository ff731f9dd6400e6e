#include "backend/slurm/mailbox.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "base/vec.h"
#include "spec/layout.h"

#define COMMAND_PREFIX "command-"

enum { LOOK_EVERY_MS = 200, LOOK_MS_PER_HOST = 2 };

void mailbox_init(struct mailbox *box, const char *job_dir, int attempt)
{
    *box = (struct mailbox){.dir = layout_attempt_dir(job_dir, attempt, LAYOUT_MAILBOX)};
}

void mailbox_done(struct mailbox *box)
{
    free(TAKE(box->dir));
    strv_done(&box->names);
}

int64_t mailbox_pause_ms(size_t hosts)
{
    return LOOK_EVERY_MS + LOOK_MS_PER_HOST * (int64_t)hosts;
}

void mailbox_look(struct mailbox *box)
{
    SCOPED(strv_done) struct strv names = {0};
    struct error absent;
    if (fs_list(box->dir, &names, &absent)) {
        names = TAKE_AND_SET(box->names, names);
    }
}

static int compare_names(const void *name, const void *item)
{
    return strcmp(name, *(char *const *)item);
}

bool mailbox_has(const struct mailbox *box, const char *name)
{
    return box->names.len > 0 &&
           bsearch(name, box->names.items, box->names.len, sizeof(char *), compare_names);
}

bool mailbox_claim(const struct mailbox *box, const char *name, struct error *err)
{
    SCOPED(freep) char *path = path_join(box->dir, name);
    if (!fs_mkdirs(box->dir, 0700, err)) {
        return false;
    }
    SCOPED(fd_close) int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return fd >= 0 || error_errno(err, errno, "create %s", path);
}

bool mailbox_write(const struct mailbox *box, const char *name, const json_t *content,
                   struct error *err)
{
    SCOPED(freep) char *path = path_join(box->dir, name);
    return json_replace(path, content, 0600, err);
}

json_t *mailbox_read(const struct mailbox *box, const char *name)
{
    SCOPED(freep) char *path = path_join(box->dir, name);
    json_t *content = NULL;
    struct error absent;
    json_read(path, MIB, &content, &absent);
    return content;
}

void mailbox_remove(const struct mailbox *box, const char *name)
{
    SCOPED(freep) char *path = path_join(box->dir, name);
    unlink(path);
}

void mailbox_post(const struct mailbox *box, enum command command)
{
    SCOPED(freep)
    char *name = xasprintf(COMMAND_PREFIX "%015" PRId64 "-%c", clock_wall_ms(), (char)command);
    struct error err;
    if (!mailbox_claim(box, name, &err) && err.kind != ERROR_CONFLICT) {
        log_warning("pass a command to the nodes: %s", err.text);
    }
}

bool mailbox_parse_command(const char *name, enum command *ret_command)
{
    if (!str_starts(name, COMMAND_PREFIX)) {
        return false;
    }
    *ret_command = (enum command)name[strlen(name) - 1];
    return true;
}

bool mailbox_has_command(const struct mailbox *box, enum command wanted)
{
    VEC_EACH(name, &box->names) {
        enum command command;
        if (mailbox_parse_command(*name, &command) && command == wanted) {
            return true;
        }
    }
    return false;
}

bool mailbox_has_stop(const struct mailbox *box)
{
    return mailbox_has_command(box, COMMAND_STOP) || mailbox_has_command(box, COMMAND_KILL);
}

char *mailbox_destroy_name(const char *host)
{
    return xasprintf("destroy-%s", host);
}

char *mailbox_gone_name(const char *host)
{
    return xasprintf("gone-%s", host);
}
