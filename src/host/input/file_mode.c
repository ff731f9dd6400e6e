#include "host/input/file_mode.h"

#include "base/fs.h"
#include "base/tree.h"
#include "base/uri.h"
#include "host/input/channel.h"
#include "host/input/input_links.h"
#include "store/transfer.h"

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
    return channel_is_local_prefix(channel) && fs_is_dir(from)
               ? tree_copy(from, dir, err) && input_links_mend_copy(from, dir, err)
               : transfer_fetch_tree(channel->uri, dir, progress, err);
}

bool file_mode_prepare(struct input *input, struct progress *progress, struct error *err)
{
    return fetch_channel(input->channel, input->share, input->source, progress, err) ||
           error_wrap(err, "fetch channel %s", input->channel->name);
}
