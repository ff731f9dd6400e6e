#include "job/status/job_labels.h"

#include "base/secrets.h"
#include "spec/parameters.h"

json_t *job_labels(const struct spec *spec, const json_t *tags, bool hide_secrets)
{
    json_t *by_key = json_object();
    size_t i;
    const json_t *tag;
    json_array_foreach(tags, i, tag) {
        json_set_str(by_key, json_get_str(tag, "Key") ?: "", json_get_str(tag, "Value") ?: "");
    }
    SCOPED_JSON json_t *labels =
        json_pack("{so so}", "Parameters", spec_parameters(spec), "Tags", by_key);
    if (!hide_secrets) {
        return TAKE(labels);
    }
    SCOPED(secrets_done) struct secrets secrets = {0};
    secrets_learn_json(&secrets, spec->request);
    secrets_learn_json(&secrets, spec->settings);
    return secrets_mask_json(&secrets, labels);
}
