#include "mirror/naming/frameworks.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "base/mem.h"
#include "base/path.h"
#include "base/str.h"
#include "formats/crc.h"
#include "store/store.h"

#define DIGITS "0123456789"

/* torch.save, Lightning, safetensors and Keras models are one file a save, and Orbax renames a
 * whole folder into place: they need no row. */
const struct framework frameworks[] = {
    {
        .framework = "Hugging Face Trainer",
        .folder = "checkpoint-[0-9]*",
        .proof = "training_args.bin",
        .hints = "model*.safetensors|pytorch_model*.bin|adapter_model.*",
        .marker = "trainer_state.json",
    },
    {
        .framework = "torch.distributed.checkpoint",
        .proof = "__[0-9]*_[0-9]*.distcp",
        .marker = ".metadata",
        .is_sharded = true,
        .marker_lists = true,
    },
    {
        .framework = "DeepSpeed", /* which can be told to write no marker */
        .hints = "*mp_rank_[0-9]*_model_states.pt",
        .marker = "../latest",
        .is_sharded = true,
    },
    {
        .framework = "Keras BackupAndRestore",
        .hints = "latest.weights.h5",
        .folder = "*backup*",
        .marker = "training_metadata.json",
    },
    {0},
};

_Static_assert(ARRAY_LEN(frameworks) - 1 <= 8, "layouts_of_data needs a wider result");

static const char temporary[] = ".tmp??????"               /* safetensors */
                                "|.metadata.tmp"           /* torch.distributed.checkpoint */
                                "|tmp-checkpoint-[0-9]*"   /* Hugging Face Trainer */
                                "|*.orbax-checkpoint-tmp*" /* Orbax */
                                "|*.tempstate[0-9]*"       /* TensorFlow, as are the next */
                                "|checkpoint.tmp[0-9a-f]*"
                                "|part-[0-9]*-of-[0-9]*.data-*|part-[0-9]*-of-[0-9]*.index"
                                "|.nfs[0-9a-f]???????*"; /* NFS's name for a deleted, open file */

static const char other_markers[] = "*.index|_CHECKPOINT_METADATA|commit_success.txt";
static const char text_pointers[] = "latest|checkpoint";
static const char other_pointers[] = "last.ckpt";
static const char tensorflow_data[] = "*.data-[0-9]*-of-[0-9]*";
static const char event_files[] = "*tfevents*";
static const char line_files[] =
    "*.log|*.out|*.err|*.jsonl|*.ndjson|*.csv|*.tsv|log.txt|stdout|stderr";
static const char shards[] = "*-of-*|*rank*|*shard*|*part*|*.distcp";

bool frameworks_match(const char *patterns, const char *name)
{
    while (!str_empty(patterns)) {
        char pattern[64];
        size_t len = strcspn(patterns, "|");
        snprintf(pattern, sizeof(pattern), "%.*s", (int)len, patterns);
        if (fnmatch(pattern, name, 0) == 0) {
            return true;
        }
        patterns += len + (patterns[len] == '|');
    }
    return false;
}

uint8_t frameworks_of_data(const char *folder, const char *name)
{
    unsigned found = 0;
    for (const struct framework *layout = frameworks; layout->framework; layout++) {
        if ((!layout->folder || frameworks_match(layout->folder, folder)) &&
            (frameworks_match(layout->proof, name) || frameworks_match(layout->hints, name))) {
            found |= 1U << (layout - frameworks);
        }
    }
    return (uint8_t)found;
}

char *frameworks_index_of(const char *name)
{
    const char *suffix = strrchr(name, '.');
    return suffix && frameworks_match(tensorflow_data, suffix)
               ? xasprintf("%.*s.index", (int)(suffix - name), name)
               : NULL;
}

const char *frameworks_list_of(const char *name)
{
    for (const struct framework *layout = frameworks; layout->framework; layout++) {
        if (layout->marker_lists && frameworks_match(layout->proof, name)) {
            return layout->marker;
        }
    }
    return NULL;
}

bool frameworks_is_list(const char *name)
{
    for (const struct framework *layout = frameworks; layout->framework; layout++) {
        if (layout->marker_lists && str_eq(layout->marker, name)) {
            return true;
        }
    }
    return false;
}

enum save_role frameworks_rank(const char *name)
{
    if (frameworks_is_text_pointer(name) || frameworks_match(other_pointers, name)) {
        return RANK_POINTER;
    }
    for (const struct framework *layout = frameworks; layout->framework; layout++) {
        if (str_eq(layout->marker, name)) {
            return RANK_MARKER;
        }
    }
    return frameworks_match(other_markers, name) ? RANK_MARKER : RANK_DATA;
}

bool frameworks_is_text_pointer(const char *name)
{
    return frameworks_match(text_pointers, name);
}

char *frameworks_pointer_target(const char *name, const char *text)
{
    const char *quoted = str_after(text, "model_checkpoint_path: \"");
    if (quoted && str_eq(name, "checkpoint")) {
        /* The path may be absolute, as the script sees it. */
        SCOPED(freep) char *prefix = xstrndup(quoted, strcspn(quoted, "\""));
        return xasprintf("%s.index", path_base(prefix));
    }
    size_t len = strcspn(text, "\r\n");
    return len > 0 ? xstrndup(text, len) : NULL;
}

bool frameworks_is_temporary(const char *name)
{
    return frameworks_match(temporary, name);
}

enum growth frameworks_growth(const char *name)
{
    if (frameworks_match(event_files, name)) {
        return GROWTH_EVENTS;
    }
    return frameworks_match(line_files, name) ? GROWTH_LINES : GROWTH_NONE;
}

bool frameworks_is_ignored(const char *path)
{
    const char *rest = str_after(path, FRAMEWORKS_RESTORE_DIR) ?: str_after(path, STORE_PRIVATE)
                       ?: str_after(path, "lost+found"); /* a volume's, which only root may read */
    return (rest && (!*rest || *rest == '/')) || strstr(path_base(path), ".sagemaker-upload");
}

char *frameworks_shape(const char *path)
{
    struct buf shape = {0};
    while (*path) {
        size_t digits = strspn(path, DIGITS);
        buf_add(&shape, digits > 0 ? "#" : path, 1);
        path += MAX(digits, 1);
    }
    return buf_take(&shape);
}

uint32_t frameworks_serial(const char *name)
{
    /* The suffix is left out for the sake of ".h5", unless it is the number. */
    const char *suffix = strrchr(name, '.');
    const char *end =
        suffix && !strchr(DIGITS, suffix[1]) && !strchr(suffix, '-') ? suffix : name + strlen(name);
    uint32_t serial = 0;
    for (const char *at = name; (at += strcspn(at, DIGITS)) < end;) {
        size_t digits = strspn(at, DIGITS);
        serial = crc32c_add(serial, at, digits) | 1;
        at += digits;
    }
    return serial && !frameworks_match(shards, name) ? serial : 0;
}
