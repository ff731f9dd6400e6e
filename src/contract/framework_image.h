/* framework_image: reads a framework's version from the name of one of AWS's images. Pure. */
#pragma once

#include "base/json.h"

/* Returns a sentence that says how `packages`, an object of names and versions, differs from the
 * image. Returns NULL if it does not, or if the image is not known. */
char *framework_image_difference(const char *image, const json_t *packages);
