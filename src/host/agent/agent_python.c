#include "host/agent/agent_python.h"

#include "base/log.h"
#include "contract/framework_image.h"
#include "spec/python_record.h"

void agent_python_record(const struct attempt *attempt, json_t *python)
{
    if (!python || attempt->host_index > 0) {
        return;
    }
    const struct spec *spec = attempt->spec;
    const char *image = spec->asked_image;
    SCOPED_JSON json_t *earlier = python_record_read(attempt->job_dir);
    SCOPED(freep)
    char *difference = image && !spec->image && !earlier
                           ? framework_image_difference(image, json_object_get(python, "Packages"))
                           : NULL;
    if (difference) {
        log_warning("%s", difference);
    }
    struct error err;
    if (!python_record_write(attempt->job_dir, python, &err)) {
        log_warning("%s", err.text);
    }
}
