/* symptom: whether losses show the fault that a rule looks for, beyond doubt. Pure.
 * docs/rules.md says what each test is. */
#pragma once

#include "base/buf.h"
#include "observe/rules/loss_curve.h"
#include "observe/rules/rule_config.h"

enum symptom {
    SYMPTOM_UNKNOWN, /* there are too few values */
    SYMPTOM_ABSENT,
    SYMPTOM_PRESENT,
};

struct symptom_loss {
    const char *name;
    struct curve curve;
};

/* Each adds to `seen` what it saw, if the symptom is present. `final` says that no more will come.
 */
enum symptom symptom_not_decreasing(const struct rule *rule, const struct symptom_loss *loss,
                                    bool final, struct buf *seen);
enum symptom symptom_overfit(const struct rule *rule, const struct symptom_loss *training,
                             const struct symptom_loss *validation, bool final, struct buf *seen);

/* `training` may be NULL. */
enum symptom symptom_overtraining(const struct rule *rule, const struct symptom_loss *training,
                                  const struct symptom_loss *validation, bool final,
                                  struct buf *seen);
