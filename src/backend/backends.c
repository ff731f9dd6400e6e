#include "backend/backends.h"

#include "backend/kubernetes/kubernetes.h"
#include "backend/local/local.h"
#include "backend/slurm/slurm.h"
#include "base/str.h"

const struct backend *const backends[BACKEND_COUNT] = {
    [BACKEND_LOCAL] = &backend_local,
    [BACKEND_SLURM] = &backend_slurm,
    [BACKEND_KUBERNETES] = &backend_kubernetes,
};

const struct backend *backend_find(const char *name)
{
    for (size_t i = 0; i < BACKEND_COUNT; i++) {
        if (str_eq(backends[i]->name, name ?: backend_local.name)) {
            return backends[i];
        }
    }
    return NULL;
}

static bool refuse_start(struct loop *loop, const struct backend_options *options,
                         struct backend_run **ret_run, struct error *err)
{
    (void)loop, (void)ret_run;
    return error_set(err, ERROR_INVALID, "this Spotter has no back end '%s'; upgrade it",
                     options->spec->backend);
}

static void free_nothing(struct backend_run *run)
{
    (void)run;
}

const struct backend *backend_of(const struct spec *spec)
{
    static const struct backend unknown = {"unknown", .start = refuse_start, .free = free_nothing};
    return backend_find(spec->backend) ?: &unknown;
}
