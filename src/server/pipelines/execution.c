#include "server/pipelines/execution.h"

#include <inttypes.h>
#include <string.h>

#include "base/path.h"
#include "formats/crc.h"
#include "spec/request.h"

bool execution_load(struct execution *execution, struct error *err)
{
    return resources_read(execution->db, &resource_execution, execution->name, &execution->record,
                          err) &&
           definition_read(&execution->definition,
                           request_get_str(execution->record, EXECUTION_DEFINITION) ?: "", err);
}

void execution_done(struct execution *execution)
{
    json_decref(execution->record);
    definition_done(&execution->definition);
}

json_t *execution_state_of(const struct execution *execution, const char *step)
{
    return json_object_get(request_get(execution->record, EXECUTION_STEPS), step);
}

char *execution_name_for(const struct execution *execution, const struct step *step)
{
    bool is_short = step->kind == &job_kind_tuning;
    SCOPED(freep)
    char *attempt =
        xasprintf("%s %" PRId64, step->name,
                  json_get_int(execution_state_of(execution, step->name), "AttemptCount", 1));
    SCOPED(freep) char *suffix = xasprintf("-%08x", crc32c_add(0, attempt, strlen(attempt)));
    SCOPED(freep)
    char *stem =
        xasprintf("%s%s-%s", is_short ? "" : "pipelines-", path_base(execution->name), step->name);
    for (char *c = stem; (c = strchr(c, '_'));) {
        *c = '-';
    }
    int room = (is_short ? REQUEST_TUNING_NAME_MAX : REQUEST_NAME_MAX) - (int)strlen(suffix);
    return xasprintf("%.*s%s", room, stem, suffix);
}

bool execution_call(const struct execution *execution, struct operation operation, json_t *input,
                    json_t **ret_output, struct error *err)
{
    SCOPED_JSON json_t *own = input;
    SCOPED_JSON json_t *output = json_object();
    const struct call call = {execution->config, execution->db, own, output,
                              operation.kind,    operation.type};
    if (!operation.run(&call, err)) {
        return false;
    }
    *ret_output = TAKE(output);
    return true;
}
