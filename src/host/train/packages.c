#include "host/train/packages.h"

#include <curl/curl.h>
#include <string.h>

#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/units.h"
#include "base/vec.h"
#include "contract/requirement.h"

#define METADATA_MAX_BYTES (4 * MIB)
#define STAND_IN_MARKER "SPOTTER-STAND-IN"

enum { VERSION_MAX_BYTES = 100 };

static bool read_member(const char *info, const char *name, struct buf *out)
{
    SCOPED(freep) char *path = path_join(info, name);
    struct error absent;
    return fs_read(path, METADATA_MAX_BYTES, out, &absent);
}

/* An .egg-info may be a folder, or the file itself. */
static bool read_metadata(const char *info, struct buf *out)
{
    return read_member(info, "METADATA", out) || read_member(info, "PKG-INFO", out) ||
           read_member(info, "", out);
}

/* `stem` is "name-version", "name-version-py3.11" or only "name". */
static char *version_of(const char *info, const char *stem)
{
    const char *dash = strchr(stem, '-');
    if (dash) {
        return xstrndup(dash + 1, MIN(strcspn(dash + 1, "-"), VERSION_MAX_BYTES));
    }
    SCOPED(buf_done) struct buf text = {0};
    const char *line = read_metadata(info, &text) ? strstr(buf_str(&text), "\nVersion: ") : NULL;
    line = line ? line + strlen("\nVersion: ") : NULL;
    return line ? xstrndup(line, MIN(strcspn(line, "\r\n"), VERSION_MAX_BYTES)) : NULL;
}

static void find_in(json_t *found, const char *dir)
{
    SCOPED(strv_done) struct strv entries = {0};
    struct error unreadable;
    fs_list(dir, &entries, &unreadable);
    VEC_EACH(entry, &entries) {
        if (!str_ends(*entry, ".dist-info") && !str_ends(*entry, ".egg-info")) {
            continue;
        }
        SCOPED(freep) char *info = path_join(dir, *entry);
        *strrchr(*entry, '.') = '\0';
        SCOPED(freep) char *spelled = xstrndup(*entry, strcspn(*entry, "-"));
        SCOPED(freep) char *name = requirement_name(spelled);
        SCOPED(freep) char *version = version_of(info, *entry);
        if (*name && version && !json_object_get(found, name)) {
            json_object_set_new(found, name,
                                json_pack("{so so}", "Version", json_text(version), "Info",
                                          json_string_nocheck(info)));
        }
    }
}

/* By name, each package's Version, and the path of its metadata as Info. */
static json_t *find_all(const struct strv *dirs)
{
    json_t *found = json_object();
    VEC_EACH(dir, dirs) {
        find_in(found, *dir);
    }
    return found;
}

json_t *packages_list(const struct strv *dirs)
{
    SCOPED_JSON json_t *found = find_all(dirs);
    json_t *list = json_object();
    const char *name;
    const json_t *package;
    json_object_foreach(found, name, package) {
        json_object_set(list, name, json_object_get(package, "Version"));
    }
    return list;
}

static char *editable_project(const char *info)
{
    SCOPED(buf_done) struct buf text = {0};
    SCOPED_JSON json_t *origin =
        read_member(info, "direct_url.json", &text) ? json_loads(buf_str(&text), 0, NULL) : NULL;
    const char *url = str_after(json_get_str(origin, "url") ?: "", "file://");
    if (!url || !json_get_bool(json_object_get(origin, "dir_info"), "editable")) {
        return NULL;
    }
    char *path = curl_easy_unescape(NULL, url, 0, NULL);
    char *real = path ? realpath(path, NULL) : NULL;
    curl_free(path);
    return real;
}

json_t *packages_editable(const struct strv *dirs)
{
    SCOPED_JSON json_t *found = find_all(dirs);
    json_t *list = json_object();
    const char *name;
    const json_t *package;
    json_object_foreach(found, name, package) {
        SCOPED(freep) char *project = editable_project(json_get_str(package, "Info"));
        json_set_str(list, name, project);
    }
    return list;
}

static bool put_member(const char *info, const char *name, const struct buf *text,
                       struct buf *record, struct error *err)
{
    SCOPED(freep) char *path = path_join(info, name);
    buf_printf(record, "%s/%s,,\n", path_base(info), name);
    return fs_write(path, buf_str(text), text->len, 0666, err);
}

static bool add_stand_in(const char *site, const char *name, const json_t *package,
                         struct error *err)
{
    const char *theirs = json_get_str(package, "Info");
    const char *version = json_get_str(package, "Version");
    SCOPED(buf_done) struct buf metadata = {0};
    if (!read_metadata(theirs, &metadata) || strchr(version, '/')) {
        return true;
    }
    SCOPED(freep) char *spelled = xstrdup(name);
    for (char *dash = spelled; (dash = strchr(dash, '-'));) {
        *dash = '_';
    }
    SCOPED(freep) char *ours = xasprintf("%s/%s-%s.dist-info", site, spelled, version);
    SCOPED(buf_done) struct buf record = {0};
    bool ok = fs_mkdirs(ours, 0777, err) &&
              put_member(ours, STAND_IN_MARKER, &(struct buf){0}, &record, err) &&
              put_member(ours, "METADATA", &metadata, &record, err);
    /* A stand-in hides the original, whose plugins a build without isolation needs. */
    static const char *const others[] = {"WHEEL", "direct_url.json", "entry_points.txt"};
    for (size_t i = 0; ok && i < ARRAY_LEN(others); i++) {
        SCOPED(buf_done) struct buf text = {0};
        ok = !read_member(theirs, others[i], &text) ||
             put_member(ours, others[i], &text, &record, err);
    }
    return ok && put_member(ours, "RECORD", &record, &record, err);
}

bool packages_add_stand_ins(const char *site, const struct strv *dirs, struct error *err)
{
    SCOPED_JSON json_t *own = json_object();
    find_in(own, site);
    SCOPED_JSON json_t *inherited = find_all(dirs);
    const char *name;
    const json_t *package;
    json_object_foreach(inherited, name, package) {
        if (!json_object_get(own, name) && !add_stand_in(site, name, package, err)) {
            return false;
        }
    }
    return true;
}

bool packages_remove_stand_ins(const char *site, struct error *err)
{
    SCOPED(strv_done) struct strv entries = {0};
    bool ok = fs_list(site, &entries, err);
    for (size_t i = 0; ok && i < entries.len; i++) {
        SCOPED(freep) char *info = path_join(site, entries.items[i]);
        SCOPED(freep) char *marker = path_join(info, STAND_IN_MARKER);
        ok = !fs_exists(marker) || tree_remove(info, err);
    }
    return ok;
}
