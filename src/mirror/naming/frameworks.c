#include "mirror/naming/frameworks.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "base/mem.h"
#include "base/path.h"
#include "base/str.h"
#include "mirror/naming/save_name.h"
#include "store/store.h"

/* Patterns are fnmatch's, with "|" between choices. */
static const struct framework {
    const char *folder; /* for the path of the files' folder; NULL for any */
    const char *data;   /* for the names of files that the marker always follows, or NULL */
    const char *marker;
    bool marker_is_last;
} frameworks[] = {
    /* Hugging Face Trainer */
    {"*checkpoint-[0-9]*", "training_args.bin", "trainer_state.json", true},
    /* torch.distributed.checkpoint, whose users write several folders or further files */
    {NULL, "__[0-9]*_[0-9]*.distcp", "*.metadata", false},
    /* TensorFlow */
    {NULL, "*.data-[0-9]*-of-[0-9]*", "*.index", false},
    /* Keras's BackupAndRestore */
    {"*backup*", NULL, "training_metadata.json", true},
    /* Orbax, which renames the whole folder into place */
    {NULL, NULL, "_CHECKPOINT_METADATA", true},
};

_Static_assert(ARRAY_LEN(frameworks) <= 8, "struct framework_signs needs wider masks");

static const char temporary[] = ".tmp??????"               /* safetensors */
                                "|*.metadata.tmp"          /* torch.distributed.checkpoint */
                                "|tmp-checkpoint-[0-9]*"   /* Hugging Face Trainer */
                                "|*.orbax-checkpoint-tmp*" /* Orbax */
                                "|*.tempstate[0-9]*|checkpoint.tmp[0-9a-f]*" /* TensorFlow */
                                "|*.tmp|*.partial";

static const char pointers[] = "latest*|checkpoint|last.ckpt";
static const char logs[] = "*.log|log*.txt|*[-_.]log.txt|stdout|stderr";
static const char open_files[] = "*tfevents*|*.out|*.err|*lock";
static const char tables[] = "*.jsonl|*.ndjson|*.csv|*.tsv";

static bool matches(const char *patterns, const char *name)
{
    while (!str_empty(patterns)) {
        char pattern[64];
        size_t len = strcspn(patterns, "|");
        *(char *)mempcpy(pattern, patterns, len) = '\0';
        if (fnmatch(pattern, name, 0) == 0) {
            return true;
        }
        patterns += len + (patterns[len] == '|');
    }
    return false;
}

static bool is_temporary(const char *path)
{
    SCOPED(freep)
    char *copy = strstr(path, "mp") || strstr(path, ".partial") ? xstrdup(path) : NULL;
    for (char *rest = copy; rest;) {
        if (matches(temporary, strsep(&rest, "/"))) {
            return true;
        }
    }
    return false;
}

struct framework_signs frameworks_signs(const char *path, bool is_first_host)
{
    struct framework_signs signs = {.is_temporary = is_temporary(path)};
    SCOPED(freep) char *folder = path_dir(path);
    const char *name = path_base(path);
    for (size_t i = 0; i < ARRAY_LEN(frameworks); i++) {
        const struct framework *framework = &frameworks[i];
        if (framework->folder && !matches(framework->folder, folder)) {
            continue;
        }
        if (matches(framework->marker, name)) {
            signs.is_marker |= (uint8_t)(1U << i);
            signs.is_last |= framework->marker_is_last;
        } else if (is_first_host && matches(framework->data, name)) {
            signs.needs_marker |= (uint8_t)(1U << i);
            signs.may_come_late |= !framework->marker_is_last;
        }
    }
    return signs;
}

enum save_role frameworks_role(const char *path)
{
    if (matches(pointers, path_base(path))) {
        return ROLE_POINTER;
    }
    return frameworks_signs(path, false).is_marker ? ROLE_MARKER : ROLE_DATA;
}

bool frameworks_is_occasional(const char *path)
{
    return save_name_has_word(path, "best");
}

bool frameworks_is_log(const char *path)
{
    return matches(logs, path_base(path));
}

bool frameworks_stays_open(const char *path)
{
    const char *name = path_base(path);
    return frameworks_is_log(path) || matches(open_files, name) ||
           (matches(tables, name) &&
            save_name_has_word(path, "log|metric|history|progress|result|stats|loss|event") &&
            !save_name_has_word(name, "state|weight|model|param"));
}

bool frameworks_is_ignored(const char *path)
{
    const char *rest = str_after(path, FRAMEWORKS_RESTORE_DIR)
                           ?: str_after(path, "lost+found"); /* a volume's, for root alone */
    const char *name = path_base(path);
    return (rest && (!*rest || *rest == '/')) || str_eq(name, STORE_PRIVATE) ||
           store_key_is_private(path) || strstr(name, ".sagemaker-upload") ||
           matches(".nfs[0-9a-f]???????*", name); /* NFS's name for a deleted, open file */
}
