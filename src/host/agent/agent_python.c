#include "host/agent/agent_python.h"

#include "base/log.h"
#include "base/str.h"
#include "contract/framework_image.h"
#include "observe/failure/missing_module.h"
#include "spec/python_record.h"
#include "spec/request.h"

void agent_python_record(const struct attempt *attempt, json_t *python)
{
    if (!python || attempt->host_index > 0) {
        return;
    }
    const struct spec *spec = attempt->spec;
    const char *image = request_get_str(spec->request, "AlgorithmSpecification.TrainingImage");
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

void agent_python_explain(const struct attempt *attempt, json_t *diagnosis)
{
    SCOPED(strv_done) struct strv ignored = {0};
    json_to_strings(json_object_get(attempt->spec->settings, SETTING_IGNORED_MODULES), &ignored);
    const char *path = missing_module_among(json_get_str(diagnosis, "Cause") ?: "", &ignored);
    if (!path) {
        return;
    }
    SCOPED(buf_done) struct buf quoted = {0};
    str_add_shell_word(&quoted, path);
    SCOPED(freep)
    char *hint = xasprintf("git ignores %s, so it was not copied with the code. In the source "
                           "folder, 'git check-ignore -v' names the rule, and this overrides it: "
                           "git add -f %s",
                           path, quoted.data);
    log_warning("%s", hint);
    json_set_str(diagnosis, "Hint", hint);
}
