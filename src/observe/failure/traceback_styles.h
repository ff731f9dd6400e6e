/* traceback_styles: reads the frames of the tracebacks that rich and IPython restyle. Pure. */
#pragma once

#include "base/buf.h"
#include "base/json.h"

/* Reads "Cell In[2], line 3, in f()" or "File /a/b.py:3, in f()", or returns NULL. */
json_t *traceback_styles_notebook_frame(const char *line);

/* Reads "/a/b.py:3 in f" from what a box holds, or returns NULL. A long path is spread over several
 * lines, and `pending` keeps the earlier ones. */
json_t *traceback_styles_boxed_frame(const char *content, struct buf *pending);
