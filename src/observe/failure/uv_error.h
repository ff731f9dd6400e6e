/* uv_error: finds why uv has failed, in what it printed. Pure. */
#pragma once

/* Returns uv's last error with its causes, on one line, or NULL if there is none. Of a failed
 * build's output it keeps the last line. */
char *uv_error_find(const char *output);
