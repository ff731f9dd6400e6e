/* loss_checks: tests whether losses show the fault that a rule looks for, beyond doubt. Pure.
 * docs/reference/rules.md says what each test is. */
#pragma once

#include "base/buf.h"
#include "observe/rules/loss_curve.h"
#include "observe/rules/rule_config.h"

enum loss_check {
    LOSS_CHECKS_UNKNOWN, /* there are too few values */
    LOSS_CHECKS_ABSENT,
    LOSS_CHECKS_PRESENT,
};

struct checked_loss {
    const char *name;
    struct loss_curve curve;
};

/* Each adds to `seen` what it saw, if the symptom is present. `final` says that no more will come.
 */
enum loss_check loss_checks_not_decreasing(const struct rule_config *rule,
                                           const struct checked_loss *loss, bool final,
                                           struct buf *seen);
enum loss_check loss_checks_overfit(const struct rule_config *rule,
                                    const struct checked_loss *training,
                                    const struct checked_loss *validation, bool final,
                                    struct buf *seen);

/* `training` may be NULL. */
enum loss_check loss_checks_overtraining(const struct rule_config *rule,
                                         const struct checked_loss *training,
                                         const struct checked_loss *validation, bool final,
                                         struct buf *seen);
