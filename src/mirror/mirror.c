#include <openssl/sha.h>

#include "base/fs.h"
#include "base/home.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/uri.h"
#include "base/utf8.h"
#include "mirror/mirror_internal.h"
#include "store/unfinished.h"

enum { STATE_NAME_BYTES = 12 };

static char *resolve_path(const char *path)
{
    SCOPED(freep) char *resolved = fs_resolve(path);
    return path_clean(resolved);
}

static bool check_places(const struct mirror *mirror, struct error *err)
{
    SCOPED(freep) char *dir = resolve_path(mirror->folder.named_dir);
    SCOPED(freep) char *state_dir = resolve_path(mirror->folder.state_dir);
    const char *root = store_folder(mirror->prefix.store);
    SCOPED(freep) char *real_root = root ? resolve_path(root) : NULL;
    if (real_root && (path_below(real_root, dir) || path_below(dir, real_root))) {
        return error_set(err, ERROR_INVALID,
                         "%s and its copy %s overlap; give two folders that lie apart", dir,
                         real_root);
    }
    return !path_below(state_dir, dir) ||
           error_set(err, ERROR_INVALID,
                     "%s holds Spotter's own state, %s; set SPOTTER_HOME to a folder outside it",
                     dir, state_dir);
}

bool mirror_find_state_dir(const struct mirror *mirror, char **ret_path, struct error *err)
{
    SCOPED(freep) char *dir = resolve_path(mirror->folder.named_dir);
    SCOPED(freep) char *location = store_locate(mirror->prefix.store, "");
    SCOPED(buf_done) struct buf pair = {0};
    buf_printf(&pair, "%s%c%s", dir, '\0', location);
    unsigned char digest[SHA256_DIGEST_LENGTH];
    SHA256((const unsigned char *)pair.data, pair.len, digest);
    SCOPED(buf_done) struct buf name = {0};
    buf_add_str(&name, "sync/");
    str_add_hex(&name, digest, STATE_NAME_BYTES);
    return home_path(name.data, ret_path, err);
}

static void take_options(struct mirror *mirror, const struct mirror_options *options)
{
    const struct mirror_job *job = &options->job;
    bool has_saves = options->kind == MIRROR_CHECKPOINTS;
    mirror->folder = (struct watched){
        .label = xstrdup(options->label),
        .named_dir = path_absolute(options->dir),
        .state_dir = options->state_dir ? path_absolute(options->state_dir) : NULL,
        .skipped_suffix = options->skipped_suffix,
        .has_saves = has_saves,
        .save_gap_ms = options->policy.gap_ms,
        .host = has_saves ? job->host : 0,
        .hosts = has_saves ? MAX(job->hosts, 1) : 1,
    };
    mirror->uri = xstrdup(options->uri);
    if (!has_saves) {
        return;
    }
    mirror->job = job->name ? utf8_printable(job->name) : NULL;
    mirror->policy = options->policy;
    mirror->policy.from = mirror->from = xstrdup(options->policy.from);
    mirror->plan = (struct run_plan){
        mirror->job,          job->attempt,     mirror->folder.hosts,
        options->policy.keep, job->keeps_final, options->policy.from ? -1 : options->policy.save};
    mirror->base = xstrdup(options->base);
    mirror->place = options->base ? xstrdup(options->place) : NULL;
    if (options->own) {
        own_files_copy(&mirror->own, options->own);
    }
}

bool mirror_open(const struct mirror_options *options, struct mirror **ret_mirror,
                 struct error *err)
{
    struct store *store = NULL;
    if (!store_open(options->uri, &store, err)) {
        return false;
    }
    SCOPED(mirror_freep) struct mirror *mirror = xmalloc(sizeof(*mirror));
    *mirror =
        (struct mirror){.capturer.folder = &mirror->folder, .lock = PTHREAD_MUTEX_INITIALIZER};
    prefix_init(&mirror->prefix, store);
    take_options(mirror, options);
    mirror->watcher = watcher_new(&mirror->capturer, mirror->base && !mirror->place);
    mirror->reporter = worker_new(mirror_report, mirror);
    struct watched *folder = &mirror->folder;
    SCOPED(freep) char *location = store_locate(store, "");
    if ((!folder->state_dir && !mirror_find_state_dir(mirror, &folder->state_dir, err)) ||
        !check_places(mirror, err) || !fs_mkdirs(folder->named_dir, 0777, err) ||
        !sync_state_open(&folder->state, folder->state_dir, folder->named_dir, location, err)) {
        return false;
    }
    SCOPED(freep) char *notes = path_join(folder->state_dir, "uploads");
    unfinished_note_in(store, notes);
    *ret_mirror = TAKE(mirror);
    return true;
}

void mirror_free(struct mirror *mirror)
{
    if (mirror) {
        worker_free(mirror->reporter);
        watcher_free(mirror->watcher);
        capturer_done(&mirror->capturer);
        watched_done(&mirror->folder);
        prefix_done(&mirror->prefix);
        own_files_done(&mirror->own);
        kept_done(&mirror->kept);
        journal_done(&mirror->foreseen);
        free(mirror->uri);
        free(mirror->job);
        free(mirror->from);
        free(mirror->base);
        free(mirror->place);
        free(mirror->error);
        free(mirror);
    }
}

void mirror_use_kept(struct mirror *mirror, const char *dir)
{
    kept_done(&mirror->kept);
    kept_read(&mirror->kept, dir);
}

bool mirror_has_kept(const char *dir)
{
    return kept_exists(dir);
}

void mirror_keep(struct mirror *mirror, const struct mirror_keeping *keeping)
{
    mirror->keeping = keeping;
}

void mirror_note_start(struct mirror *mirror, int64_t started_ns)
{
    watcher_note_start(mirror->watcher, started_ns);
}

void mirror_note(struct mirror *mirror, enum script_sign sign)
{
    if (sign == SCRIPT_SIGN_NAN_LOSS && !atomic_exchange(&mirror->has_told_nan, true)) {
        log_warning(
            "the loss is NaN; no save with NaNs will replace the last safe save, if one is stored");
    }
    watcher_note(mirror->watcher, sign);
}

void mirror_note_stop(struct mirror *mirror, int64_t lead_ms)
{
    watcher_note_stop(mirror->watcher, lead_ms);
}

void mirror_halt(struct mirror *mirror)
{
    watcher_halt(mirror->watcher);
}

static bool disk_is_passing;

void mirror_note_passing_disk(void)
{
    disk_is_passing = true;
}

bool mirror_say_how_to_finish(const char *dir, const char *uri, struct error *err)
{
    if (disk_is_passing) {
        return error_hint(err, "the files go with the pod; --upload-timeout sets how long a job "
                               "waits for its store");
    }
    SCOPED(buf_done) struct buf words = {0};
    str_add_shell_word(&words, dir);
    buf_add_char(&words, ' ');
    str_add_shell_word(&words, uri_display(uri));
    return error_hint(err, "the files are kept; finish with: spotter sync --once %s", words.data);
}
