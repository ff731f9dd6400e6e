#include "host/attempt/attempt.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "formats/crc.h"
#include "spec/layout.h"

enum { MAX_LINKS = 8 };

char *attempt_host_path(const struct attempt *attempt, const char *path)
{
    const struct spec_channel *holder = NULL;
    VEC_EACH(channel, &attempt->spec->channels) {
        if (channel->path && path_below(path, channel->path) &&
            (!holder || path_below(channel->path, holder->path))) {
            holder = channel;
        }
    }
    if (holder) {
        SCOPED(freep) char *folder = xasprintf("%s/input/data/%s", attempt->ml, holder->name);
        return path_join(folder, path_below(path, holder->path));
    }
    const char *inside = path_below(path, SPEC_BASE_DIR);
    return inside ? path_join(attempt->ml, inside) : xasprintf("%s/outside%s", attempt->dir, path);
}

char *attempt_mount_point(const struct attempt *attempt, const char *path)
{
    SCOPED(freep) char *parent = path_dir(path);
    SCOPED(freep) char *folder = attempt_host_path(attempt, parent);
    return path_join(folder, path_base(path));
}

static struct attempt_folder make_folder(const struct attempt *attempt,
                                         const struct spec_folder *spec, const char *label)
{
    return (struct attempt_folder){
        .spec = spec,
        .label = label,
        .dir = attempt_host_path(attempt, spec->path),
        .state_dir = xasprintf("%s/mirror-%s", attempt->dir, label),
    };
}

json_t *attempt_place(const char *job_dir, int number, const char *host)
{
    SCOPED(freep) char *path = layout_attempt_file(job_dir, number, host, LAYOUT_PLACE);
    json_t *place = NULL;
    struct error absent;
    json_read(path, MIB, &place, &absent);
    return place;
}

bool attempt_init(struct attempt *attempt, const char *job_dir, const char *host, int number,
                  struct error *err)
{
    *attempt = (struct attempt){.job_dir = job_dir, .host = host, .number = number};
    if (!spec_read(job_dir, &attempt->spec, err)) {
        return false;
    }
    spec_learn_own_secrets(attempt->spec);
    SCOPED_JSON json_t *place = attempt_place(job_dir, number, host);
    attempt->node = xstrdup(json_get_str(place, "Node"));
    attempt->dir = xstrdup(json_get_str(place, "Dir")) ?: layout_attempt_dir(job_dir, number, host);
    attempt->ml = path_join(attempt->dir, "ml");
    const struct strv *hosts = &attempt->spec->hosts;
    while (attempt->host_index + 1 < hosts->len &&
           !str_eq(hosts->items[attempt->host_index], host)) {
        attempt->host_index++;
    }
    struct error absent; /* only a run needs it, and fails without */
    roster_read(job_dir, number, &attempt->roster, &absent);
    attempt->checkpoints = make_folder(attempt, &attempt->spec->checkpoints, "checkpoints");
    attempt->tensorboard = make_folder(attempt, &attempt->spec->tensorboard, "tensorboard");
    if (attempt->spec->tensors.uri) {
        attempt->tensors = make_folder(attempt, &attempt->spec->tensors, "tensors");
    }
    return true;
}

bool attempt_holds(const struct attempt *attempt, const char *path)
{
    SCOPED(freep) char *root = fs_resolve(attempt->dir);
    SCOPED(freep) char *real = realpath(path, NULL);
    const char *inside = real ? path_below(real, root) : NULL;
    return inside && str_eq(inside, path_below(path, attempt->dir));
}

/* Whether `path` ends up in the attempt's folder, by whichever links. */
static bool leads_inside(const struct attempt *attempt, const char *path)
{
    SCOPED(freep) char *root = fs_resolve(attempt->dir);
    SCOPED(freep) char *real = realpath(path, NULL);
    return real && path_below(real, root);
}

/* Where a link's target is on the host. Its absolute paths are those that the script saw. */
static char *host_target(const struct attempt *attempt, const char *link, const char *target)
{
    if (*target != '/') {
        SCOPED(freep) char *parent = path_dir(link);
        return path_join(parent, target);
    }
    SCOPED(freep) char *clean = path_clean(target);
    bool in_job = path_below(clean, SPEC_BASE_DIR) ||
                  path_below(clean, attempt->spec->checkpoints.path) ||
                  path_below(clean, attempt->spec->tensorboard.path);
    return in_job ? attempt_host_path(attempt, clean) : xstrdup(target);
}

static void mend_links(const struct attempt *attempt, const char *path, int *links_left)
{
    if (str_empty(path_below(path, attempt->dir))) {
        return;
    }
    SCOPED(freep) char *parent = path_dir(path);
    mend_links(attempt, parent, links_left);
    SCOPED(freep) char *target = fs_readlink(AT_FDCWD, path);
    if (!target || !leads_inside(attempt, parent)) {
        return;
    }
    SCOPED(freep) char *meant = host_target(attempt, path, target);
    if (--*links_left > 0) {
        mend_links(attempt, meant, links_left);
    }
    struct stat st;
    if (lstat(path, &st) < 0) {
        return; /* it was part of a loop, and has been dealt with */
    }
    /* Outside its own folders, a container's paths are not the host's. */
    SCOPED(freep) char *real = realpath(meant, NULL);
    bool usable = real && (!attempt->spec->needs_engine || leads_inside(attempt, real));
    if (!usable) {
        log_warning("%s was a link to %s, where there is nothing to store", path, target);
    }
    if ((!usable || !str_eq(real, target)) &&
        (unlink(path) < 0 || (usable && symlink(real, path) < 0))) {
        log_warning("follow the link %s to %s: %m", path, target);
    }
}

/* One that is gone is made again, and a file that has taken its name goes into it. */
static void mend_folder(const struct attempt *attempt, const char *path)
{
    if (str_empty(path_below(path, attempt->dir))) {
        return;
    }
    SCOPED(freep) char *parent = path_dir(path);
    mend_folder(attempt, parent);
    mend_links(attempt, path, &(int){MAX_LINKS});
    if (!leads_inside(attempt, parent) || mkdir(path, 0777) == 0 || !fs_is_file(path)) {
        return;
    }
    SCOPED(freep) char *aside = xasprintf("%s.file", path);
    SCOPED(freep) char *inside = path_join(path, path_base(path));
    if (renameat2(AT_FDCWD, path, AT_FDCWD, aside, RENAME_NOREPLACE) < 0 || mkdir(path, 0777) < 0 ||
        rename(aside, inside) < 0) {
        log_warning("move the file %s into a folder: %m", path);
    }
}

void attempt_mend_folders(const struct attempt *attempt)
{
    SCOPED(freep) char *model = path_join(attempt->ml, "model");
    SCOPED(freep) char *output = path_join(attempt->ml, "output/data");
    const char *const folders[] = {attempt->checkpoints.dir, attempt->tensorboard.dir, model,
                                   output, attempt->tensors.dir};
    for (size_t i = 0; i < ARRAY_LEN(folders) && folders[i]; i++) {
        mend_folder(attempt, folders[i]);
    }
    VEC_EACH(given, &attempt->spec->outputs) {
        SCOPED(freep) char *dir = attempt_host_path(attempt, given->path);
        mend_folder(attempt, dir);
    }
}

void attempt_own_files(const struct attempt *attempt, int64_t started_ns, struct own_files *own)
{
    own_files_add(own, attempt->checkpoints.spec->path, attempt->checkpoints.dir);
    own_files_add(own, attempt->tensorboard.spec->path, attempt->tensorboard.dir);
    own_files_add(own, SPEC_BASE_DIR, attempt->ml);
    SCOPED(freep) char *inputs = path_join(attempt->ml, "input");
    /* A processing job may well make its outputs of links to its inputs. */
    own->inputs = attempt->spec->outputs.len > 0 ? NULL : fs_resolve(inputs);
    own->since_ns = attempt->spec->needs_engine ? 0 : started_ns;
}

char *attempt_job_id(const struct attempt *attempt)
{
    const char *id = json_get_str(attempt->spec->settings, SETTING_ID);
    return id ? xasprintf("%s %s", attempt->spec->name, id)
              : xasprintf("%s %08x", attempt->spec->name,
                          crc32c_add(0, attempt->job_dir, strlen(attempt->job_dir)));
}

static bool open_mirror(const struct attempt *attempt, struct attempt_folder *folder,
                        enum mirror_kind kind, struct error *err)
{
    SCOPED(freep) char *job = attempt_job_id(attempt);
    SCOPED(own_files_done) struct own_files own = {0};
    attempt_own_files(attempt, clock_file_ns(), &own);
    const struct mirror_options options = {
        .kind = kind,
        .label = folder->label,
        .dir = folder->dir,
        .uri = folder->spec->uri,
        .state_dir = folder->state_dir,
        .skipped_suffix = folder == &attempt->tensors ? ".tmp" : NULL,
        .job = {job, attempt->number, attempt->host_index, attempt->spec->hosts.len, true},
        .policy = attempt->spec->saves,
        .own = &own,
        .base = attempt->ml,
        .place = json_get_str(attempt->spec->settings, SETTING_SAVE_PLACE),
    };
    return fs_mkdirs(folder->dir, 0777, err) && fs_mkdirs(folder->state_dir, 0700, err) &&
           mirror_open(&options, &folder->mirror, err);
}

bool attempt_open_mirrors(struct attempt *attempt, struct error *err)
{
    attempt_mend_folders(attempt); /* for a salvage */
    return open_mirror(attempt, &attempt->checkpoints, MIRROR_CHECKPOINTS, err) &&
           open_mirror(attempt, &attempt->tensorboard, MIRROR_OUTPUT, err) &&
           (!attempt->tensors.dir || open_mirror(attempt, &attempt->tensors, MIRROR_OUTPUT, err));
}

static void folder_done(struct attempt_folder *folder)
{
    mirror_free(folder->mirror);
    free(folder->dir);
    free(folder->state_dir);
}

void attempt_done(struct attempt *attempt)
{
    folder_done(&attempt->checkpoints);
    folder_done(&attempt->tensorboard);
    folder_done(&attempt->tensors);
    VEC_EACH(mirror, &attempt->output_mirrors) {
        mirror_free(*mirror);
    }
    free(attempt->output_mirrors.items);
    spec_free(attempt->spec);
    roster_done(&attempt->roster);
    free(attempt->node);
    free(attempt->dir);
    free(attempt->ml);
    *attempt = (struct attempt){0};
}
