/* meter: shows a long transfer on stderr: a bar on a terminal, now and then a line elsewhere. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* All zeros when no transfer is being shown. */
struct meter {
    char label[64];
    int64_t began_ms;
    int64_t began_bytes;
    int64_t shown_ms;
    bool drawn; /* a bar is on the terminal's last line */
};

/* Call a few times a second. A new label begins a new transfer; short ones never show.
 * `total_bytes` is 0 if it is not known. */
void meter_update(struct meter *meter, const char *label, int64_t done_bytes, int64_t total_bytes);

/* Takes the bar off the terminal: before other output, and at the end. */
void meter_erase(struct meter *meter);
