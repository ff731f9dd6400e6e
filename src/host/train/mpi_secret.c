#include "host/train/mpi_secret.h"

#include <signal.h>
#include <string.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/path.h"
#include "base/random.h"
#include "base/str.h"
#include "base/units.h"
#include "spec/roster.h"
#include "sys/proc.h"

#define SSHD "/usr/sbin/sshd"
#define MARK "spotter-secret-1:" /* a login script may print something first */
#define LOGIN_TIMEOUT_MS (30 * SECOND_MS)
#define USE_A_SECRET "or give all hosts the same random text in " ROSTER_SECRET_VARIABLE

enum { SECRET_BYTES = 32, FIRST_PAUSE_MS = 100, LAST_PAUSE_MS = 2000 };

bool mpi_secret_start(pid_t *ret_pid, struct error *err)
{
    if (!fs_exists(SSHD)) {
        return error_set(err, ERROR_NOT_FOUND,
                         "MPI on several hosts needs " SSHD ", which is not there; install it with "
                         "keys that let the hosts log in to each other, " USE_A_SECRET);
    }
    struct error ignored;
    fs_mkdirs("/run/sshd", 0755, &ignored); /* a container's /run may start empty */
    const struct proc_options options = {
        .argv = (char *[]){SSHD, "-D", NULL},
        .new_session = true,
        .death_signal = SIGTERM,
    };
    return proc_spawn(&options, ret_pid, err);
}

void mpi_secret_stop(pid_t pid)
{
    struct proc_status status;
    if (pid && !proc_ended(pid, &status)) {
        kill(pid, SIGTERM);
    }
}

bool mpi_secret_offer_secret(const char *path, char **ret_secret, struct error *err)
{
    SCOPED(freep) char *dir = path_dir(path);
    SCOPED(freep) char *secret = random_hex(SECRET_BYTES);
    SCOPED(freep) char *text = xasprintf(MARK "%s\n", secret);
    if (!fs_mkdirs(dir, 0700, err) || !fs_replace(path, text, strlen(text), 0600, err)) {
        return false;
    }
    *ret_secret = TAKE(secret);
    return true;
}

/* An image's hosts have never met, so a new host key is accepted, as it is by the toolkit. */
static bool try_login(struct mpi_secret_fetch *fetch, struct error *err)
{
    SCOPED(buf_done) struct buf path = {0};
    str_add_shell_word(&path, fetch->path);
    SCOPED(strv_done) struct strv argv = {0};
    strv_split(&argv, "ssh -oBatchMode=yes -oStrictHostKeyChecking=no -oConnectTimeout=10 --", " ");
    strv_extend(&argv, (char *[]){(char *)fetch->master, "cat", path.data, NULL});
    const struct proc_options options = {.argv = argv.items, .env = fetch->env};
    SCOPED(proc_capture_done) struct proc_capture capture = {0};
    if (!proc_capture(&options, LOGIN_TIMEOUT_MS, MIB, &capture, err)) {
        return false;
    }
    const char *found = strstr(buf_str(&capture.out), MARK);
    if (found && capture.status.code == 0) {
        found += strlen(MARK);
        fetch->secret = xstrndup(found, strcspn(found, "\r\n"));
        return true;
    }
    SCOPED(strv_done) struct strv lines = {0};
    strv_split(&lines, buf_str(&capture.errors), "\r\n");
    return error_set(err, ERROR_TRANSIENT, "%s",
                     lines.len > 0 ? lines.items[lines.len - 1] : "ssh gave no secret");
}

bool mpi_secret_fetch_secret(void *arg, struct progress *progress, struct error *err)
{
    struct mpi_secret_fetch *fetch = arg;
    int64_t deadline_ms = clock_now_ms() + fetch->timeout_ms;
    SCOPED(freep) char *said = NULL;
    for (int64_t pause_ms = FIRST_PAUSE_MS; !try_login(fetch, err);
         pause_ms = MIN(2 * pause_ms, LAST_PAUSE_MS)) {
        int64_t left_ms = deadline_ms - clock_now_ms();
        if (err->kind != ERROR_TRANSIENT) {
            return error_hint(err, "MPI on several hosts needs ssh; install it, " USE_A_SECRET);
        }
        if (left_ms <= 0) {
            error_wrap(err, "no login to host %s within %s", fetch->master,
                       units_time(fetch->timeout_ms).text);
            return error_hint(err, "check the image's sshd and keys, " USE_A_SECRET);
        }
        if (pause_ms == LAST_PAUSE_MS && !str_eq(said, err->text)) {
            log_info("waiting up to %s to log in to host %s: %s", units_time(left_ms).text,
                     fetch->master, err->text);
            str_assign(&said, err->text);
        }
        if (!progress_sleep(progress, MIN(pause_ms, left_ms), err)) {
            return false;
        }
    }
    return true;
}
