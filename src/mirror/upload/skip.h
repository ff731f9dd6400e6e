/* skip: decides whether a whole save that waits for its upload may be left out for a later one. */
#pragma once

#include "mirror/upload/upload.h"

/* Whether the numbers of `later` are no worse than those of `earlier`, so that it cannot be the
 * first save with NaNs after a finite one. This reads their files, though each only once. Nobody
 * else may use the two captures meanwhile. */
bool skip_is_harmless(const struct upload_site *site, struct capture *earlier,
                      struct capture *later, struct progress *progress);
