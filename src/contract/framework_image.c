#include "contract/framework_image.h"

#include <string.h>

#include "base/mem.h"
#include "base/path.h"
#include "base/str.h"
#include "base/vec.h"
#include "contract/requirement.h"

static const struct framework {
    const char *before;   /* what the version follows, in the repository's name and the tag */
    const char *packages; /* its name, and those of its other builds */
} frameworks[] = {
    {"pytorch-training:", "torch"},
    {"tensorflow-training:", "tensorflow tensorflow-cpu tensorflow-gpu"},
    {"-transformers", "transformers"},
    {"mxnet-training:", "mxnet"},
    {"sagemaker-xgboost:", "xgboost xgboost-cpu"},
    {"sagemaker-scikit-learn:", "scikit-learn"},
};

static void compare(const struct framework *framework, const char *name, const json_t *packages,
                    struct strv *differences)
{
    const char *at = strstr(name, framework->before);
    at = at ? at + strlen(framework->before) : "";
    SCOPED(freep) char *wanted = xstrndup(at, strspn(at, "0123456789."));
    if (!strchr(wanted, '.')) {
        return;
    }
    SCOPED(strv_done) struct strv names = {0};
    strv_split(&names, framework->packages, " ");
    const char *installed = NULL;
    VEC_EACH(package, &names) {
        installed = installed ?: json_get_str(packages, *package);
    }
    if (!installed || !requirement_in_series(installed, wanted)) {
        strv_addf(differences, "%s %s, but this job has %s", names.items[0], wanted,
                  installed ?: "none");
    }
}

char *framework_image_difference(const char *image, const json_t *packages)
{
    const char *name = path_base(image);
    SCOPED(strv_done) struct strv differences = {0};
    for (size_t i = 0; i < ARRAY_LEN(frameworks); i++) {
        compare(&frameworks[i], name, packages, &differences);
    }
    SCOPED(freep) char *joined = strv_join(&differences, ", and ");
    return differences.len > 0 ? xasprintf("the image %s has %s", name, joined) : NULL;
}
