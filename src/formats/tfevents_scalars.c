/* Reads as much of TensorFlow's protocol buffers as scalars need. */
#include <math.h>

#include "formats/tfevents.h"

enum wire_type { VARINT = 0, FIXED64 = 1, COUNTED = 2, FIXED32 = 5 };

#define KEY(number, type) ((number) << 3 | (type))

enum {
    EVENT_WALL_TIME = KEY(1, FIXED64),
    EVENT_STEP = KEY(2, VARINT),
    EVENT_SUMMARY = KEY(5, COUNTED),
    SUMMARY_VALUE = KEY(1, COUNTED),
    VALUE_TAG = KEY(1, COUNTED),
    VALUE_SIMPLE = KEY(2, FIXED32),
    VALUE_TENSOR = KEY(8, COUNTED),
    VALUE_METADATA = KEY(9, COUNTED),
    METADATA_PLUGIN = KEY(1, COUNTED),
    PLUGIN_NAME = KEY(1, COUNTED),
    PLUGIN_CONTENT = KEY(2, COUNTED),
    TENSOR_TYPE = KEY(1, VARINT),
    TENSOR_SHAPE = KEY(2, COUNTED),
    TENSOR_CONTENT = KEY(4, COUNTED),
    SHAPE_DIMENSION = KEY(2, COUNTED),
    DIMENSION_SIZE = KEY(1, VARINT),
};

#define LATEST_WALL_S 1e11

struct field {
    uint64_t key;
    uint64_t number;
    struct bytes content;
};

enum encoding { UNSIGNED, SIGNED, FLOAT, DOUBLE, HALF, BFLOAT };

struct data_type {
    size_t width; /* in a tensor's content; 0 for a type that is no number */
    enum encoding encoding;
    unsigned list; /* the field that has the values if the content has not */
};

/* By TensorFlow's DataType. */
static const struct data_type data_types[] = {
    [1] = {4, FLOAT, 5},      [2] = {8, DOUBLE, 6},     [3] = {4, SIGNED, 7},
    [4] = {1, UNSIGNED, 7},   [5] = {2, SIGNED, 7},     [6] = {1, SIGNED, 7},
    [9] = {8, SIGNED, 10},    [10] = {1, UNSIGNED, 11}, [14] = {2, BFLOAT, 13},
    [17] = {2, UNSIGNED, 7},  [19] = {2, HALF, 13},     [22] = {4, UNSIGNED, 16},
    [23] = {8, UNSIGNED, 17},
};

static bool take_value(struct bytes *message, uint64_t type, struct field *field)
{
    switch (type) {
    case VARINT:
        return bytes_take_varint(message, &field->number);
    case FIXED64:
        return bytes_take_fixed(message, 8, &field->number);
    case FIXED32:
        return bytes_take_fixed(message, 4, &field->number);
    case COUNTED:
        return bytes_take_counted(message, &field->content);
    default:
        return false;
    }
}

/* Passes to the next field with this key. */
static bool take_field(struct bytes *message, uint64_t key, struct field *ret_field)
{
    for (struct field field = {0};
         bytes_take_varint(message, &field.key) && take_value(message, field.key & 7, &field);
         field = (struct field){0}) {
        if (field.key == key) {
            *ret_field = field;
            return true;
        }
    }
    return false;
}

/* All zeros if it is absent, which is also how a field with its default value is written. */
static struct field field_of(struct bytes message, uint64_t key)
{
    struct field field = {0};
    take_field(&message, key, &field);
    return field;
}

static bool is_text(struct bytes bytes, const char *text)
{
    return bytes.len > 0 && bytes.len == strlen(text) && memcmp(bytes.data, text, bytes.len) == 0;
}

static double float_of(uint64_t bits)
{
    float value;
    memcpy(&value, &(uint32_t){(uint32_t)bits}, sizeof(value));
    return value;
}

static double half_of(uint64_t bits)
{
    int exponent = (int)(bits >> 10 & 0x1f);
    double fraction = (double)(bits & 0x3ff);
    double size = ldexp(exponent ? fraction + 0x400 : fraction, MAX(exponent, 1) - 25);
    if (exponent == 0x1f) {
        size = fraction > 0 ? NAN : INFINITY;
    }
    return bits & 0x8000 ? -size : size;
}

static double number_of(const struct data_type *type, uint64_t bits)
{
    size_t unused = 64 - 8 * type->width;
    switch (type->encoding) {
    case SIGNED:
        return (double)((int64_t)(bits << unused) >> unused);
    case FLOAT:
        return float_of(bits);
    case DOUBLE:
        return bytes_double_of(bits);
    case HALF:
        return half_of(bits);
    case BFLOAT:
        return float_of(bits << 16);
    case UNSIGNED:
        break;
    }
    return (double)bits;
}

static bool has_one_element(struct bytes shape)
{
    for (struct field dimension; take_field(&shape, SHAPE_DIMENSION, &dimension);) {
        if (field_of(dimension.content, DIMENSION_SIZE).number != 1) {
            return false;
        }
    }
    return true;
}

/* A list may be packed or not, and is left out for a zero. */
static uint64_t first_in_list(struct bytes tensor, const struct data_type *type)
{
    unsigned wire = type->encoding == FLOAT ? FIXED32 : type->encoding == DOUBLE ? FIXED64 : VARINT;
    struct field field = field_of(tensor, KEY(type->list, COUNTED));
    return take_value(&field.content, wire, &field)
               ? field.number
               : field_of(tensor, KEY(type->list, wire)).number;
}

static bool read_tensor(struct bytes tensor, double *ret_value)
{
    uint64_t code = field_of(tensor, TENSOR_TYPE).number;
    const struct data_type *type = &data_types[code < ARRAY_LEN(data_types) ? code : 0];
    struct bytes content = field_of(tensor, TENSOR_CONTENT).content;
    if (type->width == 0 || !has_one_element(field_of(tensor, TENSOR_SHAPE).content) ||
        (content.len > 0 && content.len != type->width)) {
        return false;
    }
    uint64_t bits;
    if (!bytes_take_fixed(&content, type->width, &bits)) {
        bits = first_in_list(tensor, type);
    }
    *ret_value = number_of(type, bits);
    return true;
}

/* False for the tensors of other plugins. smdebug names several, and its mode is one. */
static bool read_plugins(struct bytes metadata, struct tfevents_scalar *scalar)
{
    bool foreign = false;
    scalar->kind = TFEVENTS_UNMARKED;
    for (struct field plugin; take_field(&metadata, METADATA_PLUGIN, &plugin);) {
        struct bytes name = field_of(plugin.content, PLUGIN_NAME).content;
        if (is_text(name, "scalars")) {
            scalar->kind = TFEVENTS_SCALAR;
            return true;
        }
        if (is_text(name, "mode")) {
            struct bytes mode = field_of(plugin.content, PLUGIN_CONTENT).content;
            scalar->kind = TFEVENTS_DEBUGGER;
            scalar->mode = is_text(mode, "1") ? "train" : is_text(mode, "2") ? "eval" : "";
            return true;
        }
        foreign = true;
    }
    return !foreign;
}

static bool read_value(struct bytes value, struct tfevents_scalar *scalar)
{
    scalar->tag = field_of(value, VALUE_TAG).content;
    if (scalar->tag.len == 0) {
        return false;
    }
    struct field simple = field_of(value, VALUE_SIMPLE);
    if (simple.key) {
        scalar->value = float_of(simple.number);
        return true;
    }
    return read_plugins(field_of(value, VALUE_METADATA).content, scalar) &&
           read_tensor(field_of(value, VALUE_TENSOR).content, &scalar->value);
}

void tfevents_scalars(struct bytes event, tfevents_visitor *visit, void *arg)
{
    double wall_s = bytes_double_of(field_of(event, EVENT_WALL_TIME).number);
    const struct tfevents_scalar common = {
        .kind = TFEVENTS_SCALAR,
        .mode = "",
        .wall_ms = wall_s > 0 && wall_s < LATEST_WALL_S ? (int64_t)(wall_s * 1000) : 0,
        .step = (int64_t)field_of(event, EVENT_STEP).number,
    };
    struct bytes summary = field_of(event, EVENT_SUMMARY).content;
    for (struct field value; take_field(&summary, SUMMARY_VALUE, &value);) {
        struct tfevents_scalar scalar = common;
        if (read_value(value.content, &scalar)) {
            visit(&scalar, arg);
        }
    }
}
