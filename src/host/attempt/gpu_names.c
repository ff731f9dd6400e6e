#include "host/attempt/gpu_names.h"

#include <string.h>

#include "base/mem.h"
#include "base/str.h"
#include "base/vec.h"

/* A whole GPU, or a MIG instance of one. */
struct device {
    char *number;   /* of the GPU */
    char *gpu_uuid; /* the number again, if the listing has no UUID */
    char *uuid;
};

struct devices {
    VEC(struct device) all;
};

static void devices_done(struct devices *devices)
{
    VEC_EACH(device, &devices->all) {
        free(device->number);
        free(device->gpu_uuid);
        free(device->uuid);
    }
    free(devices->all.items);
}

static char *uuid_in(const char *line)
{
    const char *mark = strstr(line, "(UUID: ");
    const char *uuid = mark ? mark + strlen("(UUID: ") : NULL;
    return uuid ? xstrndup(uuid, strcspn(uuid, ")")) : NULL;
}

/* "GPU 0: NVIDIA A100 (UUID: GPU-5d5b...)" may be followed by lines such as
 * "  MIG 1g.5gb     Device  0: (UUID: MIG-c6d4...)". */
static void read_listing(const char *listing, struct devices *devices)
{
    SCOPED(strv_done) struct strv lines = {0};
    strv_split(&lines, listing, "\n");
    VEC_EACH(line, &lines) {
        const char *gpu = str_after(*line, "GPU ");
        size_t digits = gpu ? strspn(gpu, "0123456789") : 0;
        SCOPED(freep) char *uuid = uuid_in(*line);
        struct device *last = devices->all.len ? &devices->all.items[devices->all.len - 1] : NULL;
        bool is_instance = last && uuid && str_starts(uuid, "MIG-");
        if (digits > 0) {
            char *number = xstrndup(gpu, digits);
            const struct device whole = {number, xstrdup(uuid ?: number), xstrdup(uuid ?: number)};
            VEC_PUSH(&devices->all, whole);
        } else if (is_instance && str_eq(last->uuid, last->gpu_uuid)) {
            str_assign(&last->uuid, uuid);
        } else if (is_instance) {
            const struct device next = {xstrdup(last->number), xstrdup(last->gpu_uuid), TAKE(uuid)};
            VEC_PUSH(&devices->all, next);
        }
    }
}

/* CUDA also takes the start of a UUID. */
static bool is_named(const struct device *device, const char *name)
{
    return str_eq(device->number, name) ||
           (strchr(name, '-') &&
            (str_starts(device->uuid, name) || str_starts(device->gpu_uuid, name)));
}

static void add_once(struct strv *out, const char *name)
{
    if (!strv_has(out, name)) {
        strv_add(out, name);
    }
}

void gpu_names_parse(const char *visible, struct strv *out)
{
    strv_split(out, !visible || *visible == '-' ? "" : visible, ", ");
}

void gpu_names_resolve(const char *listing, const char *visible, struct strv *out)
{
    SCOPED(devices_done) struct devices devices = {0};
    SCOPED(strv_done) struct strv names = {0};
    read_listing(listing, &devices);
    gpu_names_parse(visible, &names);
    for (size_t i = 0; !visible && i < devices.all.len; i++) {
        add_once(out, devices.all.items[i].uuid);
    }
    VEC_EACH(name, &names) {
        bool is_known = false;
        VEC_EACH(device, &devices.all) {
            if (is_named(device, *name)) {
                is_known = true;
                add_once(out, device->uuid);
            }
        }
        if (!is_known) {
            add_once(out, *name);
        }
    }
}
