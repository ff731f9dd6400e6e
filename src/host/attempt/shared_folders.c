#include "host/attempt/shared_folders.h"

#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"

/* What is in Spotter's home is left out, since no node starts without that. */
static void list(const char *job_dir, const struct spec *spec, struct strv *out)
{
    SCOPED(freep) char *jobs = path_dir(job_dir);
    SCOPED(freep) char *home = path_dir(jobs);
    SCOPED(strv_done) struct strv uris = {0};
    strv_add(&uris, spec->checkpoints.uri);
    strv_add_owned(&uris, path_dir(spec->output_uri));
    strv_add_owned(&uris, path_dir(spec->tensorboard.uri));
    VEC_EACH(output, &spec->outputs) {
        strv_add(&uris, output->uri);
    }
    VEC_EACH(uri, &uris) {
        const char *path = str_after(*uri, "file://");
        if (path && !path_below(path, home)) {
            strv_add(out, path);
        }
    }
}

bool shared_folders_create(const char *job_dir, const struct spec *spec, struct error *err)
{
    SCOPED(strv_done) struct strv folders = {0};
    list(job_dir, spec, &folders);
    VEC_EACH(folder, &folders) {
        if (!fs_mkdirs(*folder, 0777, err)) {
            return false;
        }
    }
    return true;
}

bool shared_folders_check(const char *job_dir, const struct spec *spec, struct error *err)
{
    SCOPED(strv_done) struct strv folders = {0};
    list(job_dir, spec, &folders);
    VEC_EACH(folder, &folders) {
        if (!fs_is_dir(*folder)) {
            return error_set(err, ERROR_NOT_FOUND,
                             "the node does not see %s, so what it stored there would be lost; "
                             "name a folder that all machines share, or one on S3",
                             *folder);
        }
    }
    return true;
}
