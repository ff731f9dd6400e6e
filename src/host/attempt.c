#include "host/attempt.h"

#include "base/fs.h"
#include "base/path.h"
#include "base/units.h"
#include "spec/layout.h"

#define SPEC_MAX_BYTES (16 * MIB)

char *attempt_host_path(const struct attempt *attempt, const char *path)
{
    const char *inside = path_below(path, SPEC_BASE_DIR);
    return inside ? path_join(attempt->ml, inside) : xasprintf("%s/outside%s", attempt->dir, path);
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

bool attempt_init(struct attempt *attempt, const char *job_dir, const char *host, int number,
                  struct error *err)
{
    *attempt = (struct attempt){.job_dir = job_dir, .host = host, .number = number};
    attempt->dir = layout_attempt_dir(job_dir, number, host);
    attempt->ml = path_join(attempt->dir, "ml");
    SCOPED(freep) char *path = path_join(job_dir, LAYOUT_SPEC);
    SCOPED_JSON json_t *json = NULL;
    if (!json_read(path, SPEC_MAX_BYTES, &json, err) ||
        !spec_from_json(json, &attempt->spec, err)) {
        return false;
    }
    attempt->checkpoints = make_folder(attempt, &attempt->spec->checkpoints, "checkpoints");
    attempt->tensorboard = make_folder(attempt, &attempt->spec->tensorboard, "tensorboard");
    return true;
}

static bool open_mirror(struct attempt_folder *folder, enum mirror_kind kind, struct error *err)
{
    const struct mirror_options options = {
        .kind = kind,
        .label = folder->label,
        .dir = folder->dir,
        .uri = folder->spec->uri,
        .state_dir = folder->state_dir,
    };
    return fs_mkdirs(folder->dir, 0777, err) && fs_mkdirs(folder->state_dir, 0700, err) &&
           mirror_open(&options, &folder->mirror, err);
}

bool attempt_open_mirrors(struct attempt *attempt, struct error *err)
{
    return open_mirror(&attempt->checkpoints, MIRROR_CHECKPOINTS, err) &&
           open_mirror(&attempt->tensorboard, MIRROR_OUTPUT, err);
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
    spec_free(attempt->spec);
    free(attempt->dir);
    free(attempt->ml);
    *attempt = (struct attempt){0};
}
