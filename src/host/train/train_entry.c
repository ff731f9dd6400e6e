/* From the entry point's name to the command that runs it. */
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "contract/arguments.h"
#include "host/serving/serving.h"
#include "host/train/train_internal.h"

#define SHELL_SCRIPT_MAX_BYTES (16 * MIB)
#define HEAD_BYTES (64 * KIB)

static char *locate(const struct train *train, const char *name)
{
    return path_join(*name == '/' ? "" : train->config.code_dir, name);
}

static bool refuse_missing(const struct config *config, struct error *err)
{
    SCOPED(strv_done) struct strv names = {0};
    if (!fs_list(config->code_dir, &names, err)) {
        return false;
    }
    error_set(err, ERROR_NOT_FOUND, "the entry point %s is not in %s", config->entry_point,
              config->code_dir);
    if (names.len == 0) {
        return error_hint(err, "that folder is empty: put the code there, or name it in the "
                               "hyperparameter sagemaker_submit_directory");
    }
    const char *closest = str_closest(config->entry_point, (const char *const *)names.items);
    return closest ? error_hint(err, "did you mean %s?", closest) : false;
}

bool train_find_entry(struct train *train, struct error *err)
{
    const struct config *config = &train->config;
    if (train->handoff.command.len > 0) {
        train->kind = ENTRY_COMMAND;
        return true;
    }
    if (train->handoff.serves_model) {
        train->kind = ENTRY_SCRIPT;
        return true;
    }
    if (str_empty(config->entry_point)) {
        return error_set(err, ERROR_INVALID,
                         "the job has no entry point; name one in the hyperparameter "
                         "sagemaker_program or the variable SAGEMAKER_PROGRAM");
    }
    SCOPED(freep) char *setup = locate(train, "setup.py");
    SCOPED(freep) char *path = locate(train, config->entry_point);
    train->kind = entry_kind_of(config->entry_point, fs_exists(setup));
    return train->kind == ENTRY_PACKAGE || fs_is_file(path) || refuse_missing(config, err);
}

/* Also makes the file executable where that is allowed, as a script may start itself again. */
static bool read_head(const char *path, struct buf *head, struct error *err)
{
    SCOPED(fd_close) int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t len = fd < 0 ? -1 : read(fd, buf_reserve(head, HEAD_BYTES), HEAD_BYTES);
    if (len < 0) {
        return error_errno(err, errno, "read %s", path);
    }
    buf_set_len(head, (size_t)len);
    struct stat st;
    if (fstat(fd, &st) == 0 && !(st.st_mode & S_IXUSR)) {
        fchmod(fd, st.st_mode | S_IXUSR | S_IXGRP | S_IXOTH);
    }
    return true;
}

/* The copy lies beside the original, so that `dirname "$0"` holds. The original may be the user's
 * own file, mounted here, and is left alone. */
static bool copy_as_unix_text(const struct train *train, char **name, struct error *err)
{
    const char *file = path_base(*name);
    SCOPED(freep) char *copy = xasprintf("%.*s.unix.%s", (int)(file - *name), *name, file);
    SCOPED(freep) char *from = locate(train, *name);
    SCOPED(freep) char *to = locate(train, copy);
    SCOPED(buf_done) struct buf text = {0};
    SCOPED(buf_done) struct buf clean = {0};
    bool ok = fs_read(from, SHELL_SCRIPT_MAX_BYTES, &text, err);
    entry_add_unix_text(&clean, &text);
    if (!ok || !fs_write(to, buf_str(&clean), clean.len, 0777, err)) {
        error_wrap(err, "%s has CRLF line ends or a byte order mark, and no clean copy can be made",
                   *name);
        return error_hint(err, "convert it with dos2unix");
    }
    log_warning("%s has CRLF line ends or a byte order mark; running a clean copy, %s, but the "
                "scripts that it calls or sources are not converted",
                *name, copy);
    str_assign(name, copy);
    return true;
}

static bool add_program(struct train *train, const char *name, struct error *err)
{
    SCOPED(buf_done) struct buf head = {0};
    SCOPED(freep) char *path = locate(train, name);
    if (!read_head(path, &head, err)) {
        return false;
    }
    if (!entry_check_head(&head, err)) {
        return error_wrap(err, "the entry point %s", name);
    }
    if (entry_is_windows_text(head.data) && name == train->config.entry_point) {
        SCOPED(freep) char *copy = xstrdup(name);
        return copy_as_unix_text(train, &copy, err) && add_program(train, copy, err);
    }
    /* Amid clean lines it may be meant, as in a here-document. */
    size_t odd_line = entry_first_cr_line(head.data);
    if (odd_line > 0) {
        log_warning("line %zu of %s ends in CRLF, and a shell takes the CR for text; unless that "
                    "is meant, convert the file with dos2unix",
                    odd_line, name);
    }
    entry_add_command(&train->command, name, head.data);
    const char *program = train->command.items[0];
    if (*program == '/' && !fs_exists(program)) {
        return error_set(err, ERROR_NOT_FOUND,
                         "%s needs %s, which is not there; install it, or change the #! line",
                         train->config.entry_point, program);
    }
    return true;
}

static void note_unpassed(const struct train *train)
{
    for (size_t i = 0; i < train->arguments.len; i += 2) {
        if (!strv_has(&train->command, train->arguments.items[i])) {
            log_info("the command runs as it was given, so the hyperparameters are not among its "
                     "arguments; they are in SM_HPS and " CONFIG_HYPERPARAMETERS);
            return;
        }
    }
}

static void log_command(const struct train *train)
{
    SCOPED(freep) char *program = strv_join(&train->command, " ");
    SCOPED(buf_done) struct buf arguments = {0};
    arguments_describe(&arguments, &train->arguments);
    log_info("command: %s%s", program, buf_str(&arguments));
}

bool train_build_command(struct train *train, struct error *err)
{
    if (train->handoff.command.len > 0) {
        strv_extend(&train->command, train->handoff.command.items);
        strv_extend(&train->command, train->handoff.arguments.items);
        note_unpassed(train);
        return true;
    }
    if (train->handoff.serves_model) {
        return serving_add_stand_in(train->python, &train->command, &train->env, err);
    }
    if (train->kind != ENTRY_COMMAND) {
        entry_add_python(&train->command, train->kind, train->python, train->config.entry_point);
    } else if (!add_program(train, train->config.entry_point, err)) {
        return false;
    }
    if (!train_plan_launch(train, err)) {
        return false;
    }
    if (train->chatty) {
        log_command(train);
    }
    if (config_is_on(strv_getenv(&train->env, "SPOTTER_SHELL_ARGUMENTS"))) {
        arguments_through_shell(&train->command, &train->arguments, &train->handoff.arguments);
    } else {
        strv_extend(&train->command, train->arguments.items);
        strv_extend(&train->command, train->handoff.arguments.items);
    }
    return true;
}
