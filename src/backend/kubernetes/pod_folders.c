#include "backend/kubernetes/pod_folders.h"

#include <string.h>
#include <sys/stat.h>

#include "backend/kubernetes/kube_objects.h"
#include "backend/kubernetes/pod_layout.h"
#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/units.h"

bool pod_folders_create(struct error *err)
{
    umask(0);
    SCOPED_JSON json_t *folders = json_loads(getenv(POD_FOLDERS_VARIABLE) ?: "", 0, NULL);
    for (size_t i = 0; i < json_array_size(folders); i++) {
        SCOPED(freep)
        char *path = path_join(POD_ATTEMPT, json_string_value(json_array_get(folders, i)) ?: "");
        if (!fs_mkdirs(path, 0777, err)) {
            return false;
        }
    }
    SCOPED(strv_done) struct strv command = {0};
    SCOPED(buf_done) struct buf hosts = {0};
    return portable_binary_make(PORTABLE_BINARY_DIR, PORTABLE_BINARY_DIR, &command, err) &&
           fs_read("/etc/hosts", MIB, &hosts, err) &&
           fs_write(POD_OWN_HOSTS, buf_str(&hosts), hosts.len, 0644, err) &&
           fs_write(POD_HOSTS, buf_str(&hosts), hosts.len, 0666, err);
}

bool pod_folders_keep_image(struct error *err)
{
    return !fs_is_dir(SPEC_BASE_DIR) ||
           (tree_remove(POD_IMAGE_ML, err) && tree_copy(SPEC_BASE_DIR, POD_IMAGE_ML, err));
}

static bool clear_entry(struct tree_entry *entry, void *arg, struct error *err)
{
    const struct strv *mounted = arg;
    VEC_EACH(folder, mounted) {
        if (S_ISDIR(entry->st.st_mode) && path_below(*folder, entry->path)) {
            return true;
        }
    }
    SCOPED(freep) char *path = path_join(POD_ATTEMPT, entry->path);
    entry->skip = true;
    return tree_remove(path, err);
}

/* These belong to the job, and would hide the image's in any container. */
static bool copy_entry(struct tree_entry *entry, void *arg, struct error *err)
{
    (void)arg;
    static const char *const covered[] = {"input", "model", "output", "checkpoints"};
    for (size_t i = 0; i < ARRAY_LEN(covered); i++) {
        entry->skip |= str_eq(entry->path, covered[i]);
    }
    return entry->skip || tree_copy_entry(entry, POD_ATTEMPT "/ml", err);
}

bool pod_folders_reset(const struct spec *spec, struct error *err)
{
    SCOPED(strv_done) struct strv mounted = {0};
    kube_objects_folders(spec, &mounted);
    return tree_walk(POD_ATTEMPT, clear_entry, NULL, &mounted, err) &&
           (!fs_exists(POD_IMAGE_ML) || tree_walk(POD_IMAGE_ML, copy_entry, NULL, NULL, err));
}

bool pod_folders_write_hosts(const struct spec *spec, const json_t *addresses,
                             const json_t *hostnames, struct error *err)
{
    SCOPED(buf_done) struct buf text = {0};
    if (!fs_read(POD_OWN_HOSTS, MIB, &text, err)) {
        return false;
    }
    for (size_t i = 0; i < spec->hosts.len; i++) {
        buf_printf(&text, "\n%s %s %s", json_string_value(json_array_get(addresses, i)) ?: "",
                   spec->hosts.items[i], json_string_value(json_array_get(hostnames, i)) ?: "");
    }
    buf_add_char(&text, '\n');
    return fs_write(POD_HOSTS, text.data, text.len, 0666, err); /* in place, as it is mounted */
}
