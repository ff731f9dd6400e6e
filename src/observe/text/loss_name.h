/* loss_name: tells from a scalar's name whether it is a training or a validation loss. Pure. */
#pragma once

#include <stdbool.h>

struct loss_name {
    bool is_loss;
    bool is_validation; /* else it counts as of training */
    char *stem;         /* alike for the two sides of one loss: train/epoch_loss and val_loss */
};

void loss_name_init(struct loss_name *meaning, const char *name);
void loss_name_done(struct loss_name *meaning);
