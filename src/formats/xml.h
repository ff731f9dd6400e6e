/* xml: parses the small documents of AWS protocols into a tree of names and text. Attributes are
 * dropped. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

struct xml {
    char *name;      /* without a namespace prefix */
    struct buf text; /* what lies directly inside, white space included */
    struct xml *parent;
    struct xml *first_child;
    struct xml *last_child;
    struct xml *next;
};

/* White space may precede the document. A DOCTYPE, over 32 levels and over 200,000 elements are
 * refused. Every failure is ERROR_INVALID. */
bool xml_parse(const char *text, size_t len, struct xml **ret_root, struct error *err);
void xml_free(struct xml *root);
DEFINE_FREEP(struct xml, xml_free)

/* The first child of that name, and its text. They accept NULL, and give it if there is none. */
const struct xml *xml_child(const struct xml *parent, const char *name);
const char *xml_text(const struct xml *parent, const char *name);

/* The next sibling with the same name, or NULL. */
const struct xml *xml_next(const struct xml *element);

#define XML_EACH(element, parent, name)                                                            \
    for (const struct xml *(element) = xml_child(parent, name); (element);                         \
         (element) = xml_next(element))

/* Whether XML 1.0 has a way to write this text. */
bool xml_can_carry(const char *text);

/* Adds <name>text</name>, with `text` escaped. */
void xml_add_element(struct buf *out, const char *name, const char *text);
