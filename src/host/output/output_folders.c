#include "host/output/output_folders.h"

#include <unistd.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/tree.h"
#include "host/input/inputs.h"
#include "host/output/artifacts.h"
#include "host/output/own_links.h"

static char *state_dir_of(const struct attempt *attempt, const struct spec_output *output)
{
    return xasprintf("%s/mirror-output-%td", attempt->dir, output - attempt->spec->outputs.items);
}

/* Fills `output_mirrors`, with NULL for an output that is not continuous. */
static bool open_all(struct attempt *attempt, struct error *err)
{
    while (attempt->output_mirrors.len < attempt->spec->outputs.len) {
        const struct spec_output *output =
            &attempt->spec->outputs.items[attempt->output_mirrors.len];
        SCOPED(freep) char *dir = attempt_host_path(attempt, output->path);
        SCOPED(freep) char *state_dir = state_dir_of(attempt, output);
        const struct mirror_options options = {.kind = MIRROR_OUTPUT,
                                               .label = output->name,
                                               .dir = dir,
                                               .uri = output->uri,
                                               .state_dir = state_dir};
        struct mirror *mirror = NULL;
        if (!fs_mkdirs(dir, 0777, err) ||
            (output->is_continuous &&
             !(fs_mkdirs(state_dir, 0700, err) && mirror_open(&options, &mirror, err)))) {
            return error_wrap(err, "output %s", output->name);
        }
        VEC_PUSH(&attempt->output_mirrors, mirror);
    }
    return true;
}

bool output_folders_start(struct attempt *attempt, struct progress *progress, struct error *err)
{
    bool ok = open_all(attempt, err);
    VEC_EACH(mirror, &attempt->output_mirrors) {
        ok = ok && (!*mirror || mirror_start(*mirror, progress, err));
    }
    return ok;
}

/* The script's mounts are gone. Links take their places, so that its own links lead where they did.
 */
static void link_inputs(const struct attempt *attempt)
{
    VEC_EACH(channel, &attempt->spec->channels) {
        SCOPED(freep)
        char *place = channel->path ? attempt_mount_point(attempt, channel->path) : NULL;
        SCOPED(freep) char *target = inputs_channel_path(channel);
        if (place && attempt_holds(attempt, place) && rmdir(place) == 0 &&
            symlink(target, place) < 0) {
            log_warning("link %s: %m", place);
        }
    }
}

static bool store_one(const struct attempt *attempt, size_t index,
                      const struct mirror_ending *ending, struct progress *progress,
                      struct error *err)
{
    const struct spec_output *output = &attempt->spec->outputs.items[index];
    SCOPED(freep) char *dir = attempt_host_path(attempt, output->path);
    SCOPED(store_freep) struct store *store = NULL;
    if (!own_links_fill(attempt, dir, err)) {
        return error_wrap(err, "store the output %s", output->name);
    }
    if (attempt->spec->hosts.len == 1 && !tree_has_files(dir)) {
        log_warning("the job left no file in %s, its output %s", output->path, output->name);
    }
    if (output->is_continuous) {
        return mirror_finish(attempt->output_mirrors.items[index], ending, progress, err);
    }
    if (store_open(output->uri, &store, err) && artifacts_copy(dir, store, "", progress, err)) {
        return true;
    }
    error_wrap(err, "store the output %s", output->name);
    return mirror_say_how_to_finish(dir, output->uri, err);
}

bool output_folders_store(struct attempt *attempt, const struct mirror_ending *ending,
                          struct progress *progress, struct error *err)
{
    if (!open_all(attempt, err)) {
        return false;
    }
    link_inputs(attempt);
    bool ok = true;
    for (size_t i = 0; i < attempt->spec->outputs.len; i++) {
        struct error later;
        if (!store_one(attempt, i, ending, progress, ok ? err : &later) &&
            !TAKE_AND_SET(ok, false)) {
            log_error("%s", later.text);
        }
    }
    return ok;
}

bool output_folders_remove(const struct attempt *attempt, struct error *err)
{
    VEC_EACH(output, &attempt->spec->outputs) {
        SCOPED(freep) char *dir = attempt_host_path(attempt, output->path);
        SCOPED(freep) char *state_dir = state_dir_of(attempt, output);
        if (!tree_remove(state_dir, err) ||
            (attempt_holds(attempt, dir) && !tree_remove(dir, err))) {
            return false;
        }
    }
    return true;
}
