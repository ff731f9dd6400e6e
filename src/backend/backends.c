#include "backend/core/backend.h"

const struct backend *backend_of(const struct spec *spec)
{
    return spec->on_slurm ? &backend_slurm : &backend_local;
}
