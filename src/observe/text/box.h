/* box: takes text out of the boxes that libraries such as rich draw around it. Pure. */
#pragma once

/* What a line of a box holds, with its indentation inside the box, or the title of a top edge.
 * NULL if the line is not drawn with Unicode's box characters. */
char *box_content(const char *line);
