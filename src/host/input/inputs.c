#include "host/input/inputs.h"

#include <string.h>

#include "base/fs.h"
#include "base/home.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/uri.h"
#include "host/attempt/resource_config.h"
#include "host/attempt/smdebug.h"
#include "host/input/channel.h"
#include "host/input/fast_file_mode.h"
#include "host/input/file_mode.h"
#include "host/input/input_folder.h"
#include "host/input/input_links.h"
#include "host/input/pipe_mode.h"
#include "spec/layout.h"
#include "sys/lock.h"

enum { EARLIER_ATTEMPTS = 8 }; /* that are searched for inputs */

struct spec_share inputs_channel_share(const struct attempt *attempt,
                                       const struct spec_channel *channel)
{
    return spec_channel_share(attempt->spec, channel, attempt->host_index);
}

static json_t *input_data_config(const struct attempt *attempt)
{
    json_t *config = json_object();
    VEC_EACH(channel, &attempt->spec->channels) {
        if (inputs_channel_share(attempt, channel).count == 0) {
            continue;
        }
        json_object_set_new(config, channel->name,
                            json_pack("{ss* ss ss ss}", "ContentType", channel->content_type,
                                      "TrainingInputMode", channel->mode, "S3DistributionType",
                                      channel->is_sharded ? "ShardedByS3Key" : "FullyReplicated",
                                      "RecordWrapperType",
                                      channel->wraps_records ? "RecordIO" : "None"));
    }
    return config;
}

static json_t *hyperparameters(const struct spec *spec)
{
    return json_copy((json_t *)spec->hyperparameters) ?: json_object();
}

/* What a script without the toolkit reads, in /opt/ml/config. */
static bool write_bare_config(const struct attempt *attempt, const json_t *resources,
                              struct error *err)
{
    SCOPED(freep) char *dir = path_join(attempt->ml, "config");
    SCOPED(freep) char *for_job = path_join(dir, attempt->spec->kind->request_file);
    SCOPED(freep) char *for_hosts = path_join(dir, "resourceconfig.json");
    SCOPED_JSON json_t *job = spec_echo(attempt->spec);
    return fs_mkdirs(dir, 0777, err) && json_write(for_job, job, 0644, err) &&
           json_write(for_hosts, resources, 0644, err);
}

static bool write_config(const struct attempt *attempt, struct error *err)
{
    const struct spec *spec = attempt->spec;
    json_t *resources = NULL;
    if (!resource_config_of(attempt, &resources, err)) {
        return false;
    }
    SCOPED_JSON json_t *files = json_pack(
        "{so so so s{ss} s{ss}}", "hyperparameters", hyperparameters(spec), "inputdataconfig",
        input_data_config(attempt), "resourceconfig", resources, "checkpointconfig", "LocalPath",
        spec->checkpoints.path, "tensorboardoutputconfig", "LocalPath", spec->tensorboard.path);
    const char *name;
    const json_t *content;
    json_object_foreach(files, name, content) {
        SCOPED(freep) char *path = xasprintf("%s/input/config/%s.json", attempt->ml, name);
        if (!json_write(path, content, 0644, err)) {
            return false;
        }
    }
    return !spec->kind->request_file || write_bare_config(attempt, resources, err);
}

bool inputs_lay_out(const struct attempt *attempt, struct error *err)
{
    static const char *const folders[] = {"input/config", "input/data", "model", "output/data"};
    for (size_t i = 0; i < ARRAY_LEN(folders); i++) {
        SCOPED(freep) char *path = path_join(attempt->ml, folders[i]);
        if (!fs_mkdirs(path, 0777, err)) {
            return false;
        }
    }
    SCOPED(freep) char *source = path_join(attempt->job_dir, LAYOUT_SOURCE);
    SCOPED(freep) char *code = path_join(attempt->ml, "code");
    return write_config(attempt, err) && smdebug_configure(attempt, err) &&
           (!attempt->spec->source_dir || tree_copy(source, code, err) ||
            error_wrap(err, "copy the code"));
}

static char *stand_in_of(const struct input *input)
{
    return xasprintf("%s/" LAYOUT_STAND_INS "/%s/folder", input->attempt->dir,
                     input->channel->name);
}

/* A single file appears in its channel's folder by its own name, as on SageMaker. */
void input_mode_mount_source(const struct input *input, struct namespace_view *view)
{
    SCOPED(freep) char *folder = inputs_channel_path(input->channel);
    SCOPED(freep)
    char *target = path_join(folder, fs_is_dir(input->source) ? "" : path_base(input->source));
    namespace_view_bind(view, input->source, target, true);
}

static void mount_in_place(const struct input *input, struct namespace_view *view)
{
    SCOPED(freep) char *stand_in = stand_in_of(input);
    if (!input_links_bind(stand_in, view)) {
        input_mode_mount_source(input, view);
    }
}

static const struct input_mode writable_copy = {.prepare = file_mode_prepare};
static const struct input_mode read_only_copy = {file_mode_prepare,
                                                 .mount = input_mode_mount_source};
static const struct input_mode in_place = {.mount = mount_in_place};

static const struct input_mode *mode_of(const struct spec *spec, const struct spec_channel *channel,
                                        struct spec_share share)
{
    if (channel_is_pipe(channel)) {
        return &pipe_mode;
    }
    /* SDK v3 sends its code and drivers as channels, and writes to both. A channel with a path of
     * its own may have to hold another channel, or an output. */
    if (str_eq(channel->name, "code") || str_eq(channel->name, "sm_drivers") || channel->path ||
        spec->is_in_place) {
        return &writable_copy;
    }
    if (channel_is_local_prefix(channel)) {
        return share.count > 1 ? &read_only_copy : &in_place;
    }
    if (str_eq(channel->mode, "FastFile")) {
        return channel->is_archive ? &read_only_copy : &fast_file_mode;
    }
    return &writable_copy;
}

char *inputs_channel_path(const struct spec_channel *channel)
{
    return path_join(SPEC_BASE_DIR "/input/data", channel->name);
}

bool inputs_hold_path(const struct attempt *attempt, const char *path)
{
    VEC_EACH(channel, &attempt->spec->channels) {
        if (channel->path && path_below(path, channel->path)) {
            return true;
        }
    }
    return false;
}

char *inputs_channel_source(const struct attempt *attempt, const struct spec_channel *channel)
{
    const struct input_mode *mode =
        mode_of(attempt->spec, channel, inputs_channel_share(attempt, channel));
    if (mode == &in_place) {
        return xstrdup(uri_display(channel->uri));
    }
    SCOPED(freep) char *path = inputs_channel_path(channel);
    return mode->mount ? xasprintf("%s/" LAYOUT_READ_ONLY_INPUTS "/%s", attempt->dir, channel->name)
                       : attempt_host_path(attempt, path);
}

struct inputs {
    VEC(struct input) all;
    size_t prepared; /* how many, from the first on, are to be finished */
    struct cache *cache;
};

/* The channels of which this host has a share. */
static struct inputs *inputs_new(const struct attempt *attempt)
{
    struct inputs *inputs = xcalloc(1, sizeof(*inputs));
    VEC_EACH(channel, &attempt->spec->channels) {
        struct spec_share share = inputs_channel_share(attempt, channel);
        if (share.count > 0) {
            VEC_PUSH(&inputs->all,
                     (struct input){attempt, channel, share, mode_of(attempt->spec, channel, share),
                                    .source = inputs_channel_source(attempt, channel)});
        }
    }
    return inputs;
}

void inputs_free(struct inputs *inputs)
{
    if (!inputs) {
        return;
    }
    VEC_EACH(input, &inputs->all) {
        if (input < inputs->all.items + inputs->prepared && input->mode->finish) {
            input->mode->finish(input);
        }
        free(input->source);
        free(input->wait);
    }
    free(inputs->all.items);
    cache_free(inputs->cache);
    free(inputs);
}

/* On a cluster the cache is on the node's own disk, and never in the shared home. */
static bool open_cache(const struct attempt *attempt, struct cache **ret_cache, struct error *err)
{
    SCOPED(freep) char *scratch = path_dir(attempt->dir);
    SCOPED(freep) char *dir = attempt->node ? layout_node_cache(scratch) : NULL;
    int64_t limit_bytes;
    if (!cache_size_setting(&limit_bytes, err) ||
        (!dir && !home_path(LAYOUT_INPUT_CACHE, &dir, err))) {
        return false;
    }
    *ret_cache = cache_new(dir, limit_bytes);
    return true;
}

static bool release_all(struct inputs *inputs, bool is_awaited, struct error *err)
{
    VEC_EACH(input, &inputs->all) {
        input->cache = inputs->cache;
        if (!input_folder_release(input, is_awaited, err)) {
            return error_wrap(err, "remove the downloads of channel %s", input->channel->name);
        }
    }
    return true;
}

bool inputs_release(const struct attempt *attempt, bool is_awaited, struct error *err)
{
    SCOPED(inputs_freep) struct inputs *inputs = inputs_new(attempt);
    return open_cache(attempt, &inputs->cache, err) && release_all(inputs, is_awaited, err);
}

bool inputs_discard(const struct attempt *attempt, struct error *err)
{
    SCOPED(inputs_freep) struct inputs *inputs = inputs_new(attempt);
    inputs->cache = cache_new(attempt->dir, 0); /* which is off, and takes nothing */
    return release_all(inputs, false, err);
}

static bool refuse_far_link(struct tree_entry *entry, void *arg, struct error *err)
{
    (void)arg;
    SCOPED(freep)
    char *target = S_ISLNK(entry->st.st_mode) ? fs_readlink(entry->dir, entry->name) : NULL;
    entry->skip = str_eq(entry->path, "input") || str_eq(entry->path, "ml/input");
    return !target || (*target != '/' && !strstr(target, "..")) ||
           error_set(err, ERROR_CONFLICT, "%s may lead to an input", entry->path);
}

/* Whether what the attempt has yet to store may lie among its inputs, or be linked to them. */
static bool may_need_inputs(const struct attempt *attempt)
{
    SCOPED(freep) char *mark = path_join(attempt->dir, LAYOUT_UNSTORED);
    SCOPED(freep) char *inputs = path_join(attempt->ml, "input");
    const char *place = json_get_str(attempt->spec->settings, SETTING_SAVE_PLACE);
    const char *const folders[] = {attempt->ml, attempt->checkpoints.dir, attempt->tensorboard.dir};
    struct error found;
    bool may_need = (place && strstr(place, "input/data")) || attempt->spec->outputs.len > 0;
    for (size_t i = 0; i < ARRAY_LEN(folders) && fs_exists(mark) && !may_need; i++) {
        may_need = path_below(folders[i], inputs) ||
                   (!tree_walk(folders[i], refuse_far_link, NULL, NULL, &found) &&
                    found.kind != ERROR_NOT_FOUND);
    }
    return may_need && fs_exists(mark);
}

/* An earlier attempt on this machine may still be uploading, or may have been killed outright. */
static void release_earlier(const struct attempt *attempt)
{
    for (int number = attempt->number - 1; number >= MAX(attempt->number - EARLIER_ATTEMPTS, 1);
         number--) {
        SCOPED(attempt_done) struct attempt earlier = {0};
        struct error err;
        if (!attempt_init(&earlier, attempt->job_dir, attempt->host, number, &err) ||
            !str_eq(earlier.node ?: "", attempt->node ?: "")) {
            continue;
        }
        SCOPED(freep) char *handoff = path_join(earlier.dir, LAYOUT_HANDOFF);
        if (!lock_is_held(handoff) && !may_need_inputs(&earlier) &&
            !inputs_release(&earlier, true, &err)) {
            log_warning("attempt %d: %s", number, err.text);
        }
    }
}

bool inputs_start(const struct attempt *attempt, input_fuse_probe *probe_fuse,
                  struct progress *progress, struct inputs **ret_inputs, struct error *err)
{
    SCOPED(inputs_freep) struct inputs *inputs = inputs_new(attempt);
    if (!open_cache(attempt, &inputs->cache, err)) {
        return false;
    }
    if (inputs->all.len > 0) {
        release_earlier(attempt);
    }
    progress_touch(progress);
    VEC_EACH(input, &inputs->all) {
        input->cache = inputs->cache;
        input->probe_fuse = probe_fuse;
        inputs->prepared++;
        if (attempt->spec->is_in_place && attempt->number == 1 &&
            str_eq(input->channel->mode, "FastFile")) {
            log_warning("the FastFile channel %s is downloaded first, since a pod cannot use FUSE",
                        input->channel->name);
        }
        if (input->mode->prepare && !input->mode->prepare(input, progress, err)) {
            return false;
        }
    }
    cache_guard_downloads(inputs->cache);
    *ret_inputs = TAKE(inputs);
    return true;
}

bool inputs_need_checks(const struct inputs *inputs)
{
    VEC_EACH(input, &inputs->all) {
        if (input->mode->check) {
            return true;
        }
    }
    return false;
}

/* Every channel is checked, since a check also lets go of readers that have been killed. */
bool inputs_check(struct inputs *inputs, struct error *err)
{
    bool ok = true;
    VEC_EACH(input, &inputs->all) {
        struct error later;
        ok &= !input->mode->check || input->mode->check(input, ok ? err : &later);
    }
    return ok;
}

int64_t inputs_fed_ms(const struct inputs *inputs)
{
    int64_t fed_ms = 0;
    VEC_EACH(input, &inputs->all) {
        fed_ms = MAX(fed_ms, input->fed_ms);
    }
    return fed_ms;
}

const char *inputs_wait(const struct inputs *inputs)
{
    VEC_EACH(input, &inputs->all) {
        if (input->wait) {
            return input->wait;
        }
    }
    return NULL;
}

void inputs_give_up(struct inputs *inputs)
{
    VEC_EACH(input, &inputs->all) {
        input->is_given_up = true;
    }
}

bool inputs_conclude(struct inputs *inputs, bool has_completed, struct progress *progress)
{
    bool ok = true;
    VEC_EACH(input, &inputs->all) {
        struct error cancelled;
        ok &= !input->mode->conclude ||
              input->mode->conclude(input, has_completed, progress, &cancelled);
    }
    return ok;
}

bool inputs_prepare_mounts(const struct attempt *attempt, struct progress *progress,
                           struct error *err)
{
    SCOPED(inputs_freep) struct inputs *inputs = inputs_new(attempt);
    VEC_EACH(input, &inputs->all) {
        SCOPED(freep) char *target = inputs_channel_path(input->channel);
        SCOPED(freep) char *stand_in = stand_in_of(input);
        const struct input_links_options options = {input->source, target, stand_in,
                                                    attempt->spec->image != NULL};
        if (input->mode == &in_place && !input_links_prepare(&options, progress, err)) {
            return error_wrap(err, "follow the links in channel %s", input->channel->name);
        }
    }
    return true;
}

static int outermost_first(const void *a, const void *b)
{
    return strcmp(((const struct input *)a)->channel->path ?: "",
                  ((const struct input *)b)->channel->path ?: "");
}

void inputs_bind(const struct attempt *attempt, struct namespace_view *view)
{
    SCOPED(inputs_freep) struct inputs *inputs = inputs_new(attempt);
    VEC_SORT(&inputs->all, outermost_first);
    VEC_EACH(input, &inputs->all) {
        if (input->mode->mount) {
            input->mode->mount(input, view);
        } else if (input->channel->path) {
            namespace_view_bind(view, input->source, input->channel->path, false);
        }
    }
}
