#include "formats/xml.h"

#include <ctype.h>
#include <expat.h>
#include <limits.h>
#include <string.h>

#include "base/mem.h"
#include "base/str.h"
#include "base/utf8.h"

enum { MAX_DEPTH = 32, MAX_ELEMENTS = 200000 };

struct reader {
    XML_Parser parser;
    struct xml *root;
    struct xml *open;
    int depth;
    int elements;
    const char *refusal;
};

static void refuse(struct reader *reader, const char *why)
{
    reader->refusal = why;
    XML_StopParser(reader->parser, XML_FALSE);
}

static void on_start(void *arg, const char *name, const char **attributes)
{
    (void)attributes;
    struct reader *reader = arg;
    const char *colon = strchr(name, ':');
    struct xml *parent = reader->open;
    struct xml *element = reader->open = xmalloc(sizeof(*element));
    *element = (struct xml){.name = xstrdup(colon ? colon + 1 : name), .parent = parent};
    if (parent) {
        *(parent->last_child ? &parent->last_child->next : &parent->first_child) = element;
        parent->last_child = element;
    } else {
        reader->root = element;
    }
    if (++reader->depth > MAX_DEPTH || ++reader->elements > MAX_ELEMENTS) {
        refuse(reader, "too many elements or levels");
    }
}

static void on_end(void *arg, const char *name)
{
    (void)name;
    struct reader *reader = arg;
    reader->open = reader->open->parent;
    reader->depth--;
}

static void on_text(void *arg, const char *text, int len)
{
    struct reader *reader = arg;
    buf_add(&reader->open->text, text, (size_t)len);
}

static void on_doctype(void *arg, const char *name, const char *system_id, const char *public_id,
                       int has_subset)
{
    (void)name, (void)system_id, (void)public_id, (void)has_subset;
    refuse(arg, "a DOCTYPE is not allowed");
}

bool xml_parse(const char *text, size_t len, struct xml **ret_root, struct error *err)
{
    for (; len > 0 && isspace((unsigned char)*text); len--) {
        text++;
    }
    if (len > INT_MAX) {
        return error_set(err, ERROR_INVALID, "bad XML: too long");
    }
    struct reader reader = {.parser = mem_checked(XML_ParserCreate(NULL))};
    XML_SetUserData(reader.parser, &reader);
    XML_SetElementHandler(reader.parser, on_start, on_end);
    XML_SetCharacterDataHandler(reader.parser, on_text);
    XML_SetStartDoctypeDeclHandler(reader.parser, on_doctype);
    XML_Parse(reader.parser, text, (int)len, XML_TRUE);
    enum XML_Error code = XML_GetErrorCode(reader.parser);
    XML_ParserFree(reader.parser);
    if (code != XML_ERROR_NONE) {
        xml_free(reader.root);
        return error_set(err, ERROR_INVALID, "bad XML: %s",
                         reader.refusal ?: XML_ErrorString(code));
    }
    *ret_root = reader.root;
    return true;
}

void xml_free(struct xml *root)
{
    while (root) {
        struct xml *next = root->next;
        xml_free(root->first_child);
        buf_done(&root->text);
        free(root->name);
        free(root);
        root = next;
    }
}

static const struct xml *first_named(const struct xml *element, const char *name)
{
    while (element && !str_eq(element->name, name)) {
        element = element->next;
    }
    return element;
}

const struct xml *xml_child(const struct xml *parent, const char *name)
{
    return parent ? first_named(parent->first_child, name) : NULL;
}

const char *xml_text(const struct xml *parent, const char *name)
{
    const struct xml *child = xml_child(parent, name);
    return child ? buf_str(&child->text) : NULL;
}

const struct xml *xml_next(const struct xml *element)
{
    return first_named(element->next, element->name);
}

bool xml_can_carry(const char *text)
{
    for (size_t left = strlen(text), len; left > 0; text += len, left -= len) {
        uint32_t code;
        len = utf8_decode(text, left, &code);
        if (len == 0 || code == 0xFFFE || code == 0xFFFF ||
            (code < ' ' && !strchr("\t\n\r", (int)code))) {
            return false;
        }
    }
    return true;
}

void xml_add_element(struct buf *out, const char *name, const char *text)
{
    static const char special[] = "&<>\r\n";
    static const char *const escapes[] = {"&amp;", "&lt;", "&gt;", "&#13;", "&#10;"};
    buf_printf(out, "<%s>", name);
    for (; *text; text++) {
        const char *found = strchr(special, *text);
        if (found) {
            buf_add_str(out, escapes[found - special]);
        } else {
            buf_add_char(out, *text);
        }
    }
    buf_printf(out, "</%s>", name);
}
