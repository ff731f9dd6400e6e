/* shaping: applies a transform's DataProcessing to records of CSV or JSON. Pure.
 *
 * A row of CSV is a list of its fields, which keep their quotes. */
#pragma once

#include "base/buf.h"
#include "formats/jsonpath.h"

struct shaping {
    struct jsonpath *input_filter; /* NULL keeps all, as does the next */
    struct jsonpath *output_filter;
    bool joins;
    bool is_input_json;
    bool is_answer_json;
};

/* From a CreateTransformJob request. `shaping` starts as all zeros. */
bool shaping_read(struct shaping *shaping, const json_t *request, struct error *err);
void shaping_done(struct shaping *shaping);

/* Whether the model's answers are taken apart, so that each record needs one of its own. */
bool shaping_changes_answers(const struct shaping *shaping);

struct shaping_text {
    const char *data;
    size_t len;
};

/* Both add one line to `out`. */
bool shaping_add_input(const struct shaping *shaping, struct shaping_text record, struct buf *out,
                       struct error *err);
bool shaping_add_output(const struct shaping *shaping, struct shaping_text record,
                        struct shaping_text answer, struct buf *out, struct error *err);
