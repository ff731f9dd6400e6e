#include "host/input/inputs.h"

#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/uri.h"
#include "host/attempt/resource_config.h"
#include "host/attempt/smdebug.h"
#include "host/input/channel.h"
#include "host/input/input_links.h"
#include "spec/layout.h"
#include "spec/request.h"
#include "store/transfer.h"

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
        const char *distribution =
            request_get_str(channel->config, "DataSource.S3DataSource.S3DataDistributionType");
        json_object_set_new(
            config, channel->name,
            json_pack("{ss* ss ss ss}", "ContentType", json_get_str(channel->config, "ContentType"),
                      "TrainingInputMode", channel->mode, "S3DistributionType",
                      distribution ?: "FullyReplicated", "RecordWrapperType",
                      json_get_str(channel->config, "RecordWrapperType") ?: "None"));
    }
    return config;
}

static json_t *hyperparameters(const struct spec *spec)
{
    return json_copy(json_object_get(spec->request, "HyperParameters")) ?: json_object();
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
    return true;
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

static bool is_local_prefix(const struct spec_channel *channel)
{
    return str_starts(channel->uri, "file://") && !channel_has_manifest(channel) &&
           !channel->is_archive;
}

/* SDK v3 sends its code and drivers as channels, and writes to both. */
bool inputs_channel_is_mounted(const struct attempt *attempt, const struct spec_channel *channel)
{
    return inputs_channel_share(attempt, channel).count > 0 &&
           (is_local_prefix(channel) || str_eq(channel->mode, "FastFile")) &&
           !channel_is_pipe(channel) && !str_eq(channel->name, "code") &&
           !str_eq(channel->name, "sm_drivers");
}

/* A shard of a local folder is a copy. */
static bool is_used_in_place(const struct attempt *attempt, const struct spec_channel *channel)
{
    return is_local_prefix(channel) && inputs_channel_is_mounted(attempt, channel) &&
           inputs_channel_share(attempt, channel).count == 1;
}

char *inputs_channel_path(const struct spec_channel *channel)
{
    return path_join(SPEC_BASE_DIR "/input/data", channel->name);
}

char *inputs_channel_source(const struct attempt *attempt, const struct spec_channel *channel)
{
    if (!inputs_channel_is_mounted(attempt, channel)) {
        SCOPED(freep) char *path = inputs_channel_path(channel);
        return attempt_host_path(attempt, path);
    }
    return is_used_in_place(attempt, channel)
               ? xstrdup(uri_display(channel->uri))
               : xasprintf("%s/inputs/%s", attempt->dir, channel->name);
}

static char *stand_in_of(const struct attempt *attempt, const struct spec_channel *channel)
{
    return xasprintf("%s/" LAYOUT_STAND_INS "/%s/folder", attempt->dir, channel->name);
}

bool inputs_prepare_mounts(const struct attempt *attempt, struct progress *progress,
                           struct error *err)
{
    VEC_EACH(channel, &attempt->spec->channels) {
        SCOPED(freep) char *target = inputs_channel_path(channel);
        SCOPED(freep) char *stand_in = stand_in_of(attempt, channel);
        const struct input_links_options options = {uri_display(channel->uri), target, stand_in,
                                                    attempt->spec->image != NULL};
        if (is_used_in_place(attempt, channel) && !input_links_prepare(&options, progress, err)) {
            return error_wrap(err, "follow the links in channel %s", channel->name);
        }
    }
    return true;
}

void inputs_bind(const struct attempt *attempt, struct namespace_view *view)
{
    VEC_EACH(channel, &attempt->spec->channels) {
        SCOPED(freep) char *stand_in = stand_in_of(attempt, channel);
        if (inputs_channel_is_mounted(attempt, channel) && !input_links_bind(stand_in, view)) {
            /* A single file appears in its channel's folder by its own name, as on SageMaker. */
            SCOPED(freep) char *source = inputs_channel_source(attempt, channel);
            SCOPED(freep) char *folder = inputs_channel_path(channel);
            SCOPED(freep)
            char *target = path_join(folder, fs_is_dir(source) ? "" : path_base(source));
            namespace_view_bind(view, source, target, true);
        }
    }
}

static bool fetch_channel(const struct spec_channel *channel, struct spec_share share,
                          const char *dir, struct progress *progress, struct error *err)
{
    if (channel->is_archive) {
        return transfer_unpack(channel->uri, dir, progress, err);
    }
    if (channel_has_manifest(channel) || share.count > 1) {
        SCOPED(channel_list_done) struct channel_list list = {0};
        return channel_list_load(&list, channel, share, progress, err) &&
               channel_list_fetch(&list, channel, dir, progress, err);
    }
    const char *from = uri_display(channel->uri);
    return is_local_prefix(channel) && fs_is_dir(from)
               ? tree_copy(from, dir, err) && input_links_mend_copy(from, dir, err)
               : transfer_fetch_tree(channel->uri, dir, progress, err);
}

bool inputs_fetch(const struct attempt *attempt, struct progress *progress, struct error *err)
{
    VEC_EACH(channel, &attempt->spec->channels) {
        struct spec_share share = inputs_channel_share(attempt, channel);
        if (share.count == 0 || channel_is_pipe(channel) || is_used_in_place(attempt, channel)) {
            continue;
        }
        SCOPED(freep) char *dir = inputs_channel_source(attempt, channel);
        if (!fetch_channel(channel, share, dir, progress, err)) {
            return error_wrap(err, "fetch channel %s", channel->name);
        }
    }
    return true;
}
