/* json_scan: steps over JSON in a file, as Python reads it, without keeping any of it. Each
 * function passes white space first, and if it fails, stops at the first byte that does not fit. */
#pragma once

#include "formats/cursor.h"

/* Takes an object's key and the colon after it. */
bool json_scan_key(struct cursor *file);

/* Takes a value that is nested at most 1,000 deep. */
bool json_scan_value(struct cursor *file);
