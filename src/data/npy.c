#include "data/npy.h"

#include <ctype.h>
#include <inttypes.h>

#include "ir/literal.h"

#define MAGIC "\x93NUMPY"
enum { MAGIC_SIZE = sizeof MAGIC - 1, VERSION_SIZE = 2, HEADER_ALIGNMENT = 64 };

static const char *const TYPE_CODES[DTYPE_COUNT] = {
    [DTYPE_BOOL] = "b1", [DTYPE_F16] = "f2", [DTYPE_F32] = "f4", [DTYPE_F64] = "f8",
    [DTYPE_I8] = "i1",   [DTYPE_I16] = "i2", [DTYPE_I32] = "i4", [DTYPE_I64] = "i8",
    [DTYPE_U8] = "u1",   [DTYPE_U16] = "u2", [DTYPE_U32] = "u4", [DTYPE_U64] = "u8",
};

typedef struct {
    DType dtype;
    Shape shape;
    bool is_big_endian, is_fortran;
} Header;

// The header is a Python dict: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }

static _Noreturn void fail_header(void) {
    fail("its .npy header is malformed");
}

static bool accept_token(const char **text, const char *token) {
    while (isspace((unsigned char)**text))
        ++*text;
    if (strncmp(*text, token, strlen(token)) != 0)
        return false;
    *text += strlen(token);
    return true;
}

static void expect_token(const char **text, const char *token) {
    if (!accept_token(text, token))
        fail_header();
}

// Whether a list or dict has another item. If not, takes its end.
static bool has_item(const char **text, bool is_first, const char *end) {
    if (is_first || accept_token(text, ","))
        return !accept_token(text, end);
    expect_token(text, end);
    return false;
}

static const char *parse_string(Arena *arena, const char **text) {
    if (!accept_token(text, "'"))
        expect_token(text, "\"");
    const char *begin = *text, *end = strchr(begin, begin[-1]);
    if (!end)
        fail_header();
    *text = end + 1;
    return arena_string(arena, begin, (size_t)(end - begin));
}

static void parse_type(Arena *arena, const char **text, Header *header) {
    if (accept_token(text, "["))
        fail_as(STATUS_UNSUPPORTED, "it is a structured array; save each field as its own array");
    const char *descr = parse_string(arena, text);
    const char *code = descr + strspn(descr, "<>|=");
    header->is_big_endian = descr[0] == '>';
    for (header->dtype = DTYPE_F32; header->dtype < DTYPE_COUNT; header->dtype++)
        if (TYPE_CODES[header->dtype] && same(TYPE_CODES[header->dtype], code))
            return;
    if (code[0] == 'O')
        fail_as(STATUS_UNSUPPORTED, "it is a pickled array of Python objects, which ampc does not "
                                    "load; save an array of numbers with one shape");
    if (code[0] == 'V')
        fail_as(STATUS_UNSUPPORTED,
                "its type '%s' is raw bytes, as NumPy saves bfloat16; save it as float32", descr);
    fail_as(STATUS_UNSUPPORTED, "its type '%s' is not bool, an integer or a float of up to 64 bits",
            descr);
}

static Shape parse_shape(const char **text) {
    Shape shape = {0};
    expect_token(text, "(");
    while (has_item(text, shape.rank == 0, ")")) {
        if (!isdigit((unsigned char)**text))
            fail_header();
        char *end = NULL;
        shape_push(&shape, strtoimax(*text, &end, 10)); // dims_count refuses one that saturates
        *text = end;
        accept_token(text, "L"); // Python 2's long integers
    }
    return shape;
}

static Header parse_header(Bytes bytes) {
    Arena *scratch = scratch_arena();
    const char *text = arena_string(scratch, (const char *)bytes.data, bytes.size);
    Header header = {.shape.rank = -1};
    expect_token(&text, "{");
    for (bool is_first = true; has_item(&text, is_first, "}"); is_first = false) {
        const char *key = parse_string(scratch, &text);
        expect_token(&text, ":");
        if (same(key, "descr")) {
            parse_type(scratch, &text, &header);
        } else if (same(key, "shape")) {
            header.shape = parse_shape(&text);
        } else if (same(key, "fortran_order")) {
            header.is_fortran = accept_token(&text, "True");
            if (!header.is_fortran)
                expect_token(&text, "False");
        } else {
            fail_header();
        }
    }
    if (header.dtype == DTYPE_UNKNOWN || header.shape.rank < 0)
        fail_header();
    arena_free(scratch);
    return header;
}

bool is_npy(Bytes file) {
    return file.size >= MAGIC_SIZE && memcmp(file.data, MAGIC, MAGIC_SIZE) == 0;
}

static Bytes take_header_part(Bytes *rest, size_t size) {
    if (size > rest->size)
        fail("truncated: it ends in its .npy header");
    Bytes part = {rest->data, size};
    *rest = (Bytes){rest->data + size, rest->size - size};
    return part;
}

// Takes what precedes the dict, and returns the dict's size.
static size_t take_preamble(Bytes *file) {
    if (!is_npy(*file))
        fail("it is not an .npy file; write one with numpy.save");
    unsigned version = take_header_part(file, MAGIC_SIZE + VERSION_SIZE).data[MAGIC_SIZE];
    if (version < 1 || version > 3)
        fail_as(STATUS_UNSUPPORTED, ".npy version %u is not one that ampc knows", version);
    Bytes length = take_header_part(file, version == 1 ? 2 : 4);
    size_t size = 0;
    for (size_t i = 0; i < length.size; i++)
        size |= (size_t)length.data[i] << (8 * i);
    return size;
}

static Npy split(Bytes file) {
    size_t size = take_preamble(&file);
    Bytes header = take_header_part(&file, size);
    return (Npy){header, file};
}

size_t npy_header_size(Bytes beginning) {
    Bytes rest = beginning;
    size_t size = take_preamble(&rest);
    return beginning.size - rest.size + size;
}

Tensor npy_describe(Bytes beginning) {
    Header header = parse_header(split(beginning).header);
    dims_count(header.shape.dims, (size_t)header.shape.rank);
    return (Tensor){TENSOR_DENSE, header.dtype, header.shape};
}

// Fortran's order runs through the first axis fastest.
static void copy_from_fortran(uint8_t *to, const uint8_t *from, const Shape *shape, size_t width) {
    int64_t strides[MAX_RANK], index[MAX_RANK] = {0}, position = 0;
    shape_strides(shape, strides);
    for (int64_t left = shape_count(shape); left > 0; left--, from += width) {
        memcpy(to + (size_t)position * width, from, width);
        for (int axis = 0; axis < shape->rank; axis++) {
            position += strides[axis];
            if (++index[axis] < shape->dims[axis])
                break;
            position -= index[axis] * strides[axis];
            index[axis] = 0;
        }
    }
}

static void swap_bytes(uint8_t *data, size_t size, size_t width) {
    for (uint8_t *element = data; element < data + size; element += width)
        for (size_t low = 0, high = width - 1; low < high; low++, high--) {
            uint8_t byte = element[low];
            element[low] = element[high];
            element[high] = byte;
        }
}

Tensor npy_decode(Arena *arena, Bytes file) {
    Npy npy = split(file);
    Header header = parse_header(npy.header);
    Tensor tensor = {TENSOR_DENSE, header.dtype, header.shape, (void *)npy.data.data};
    size_t width = dtype_size(header.dtype);
    size_t size = (size_t)dims_count(header.shape.dims, (size_t)header.shape.rank) * width;
    if (npy.data.size != size)
        fail("%sit has %zu bytes of data, but %s %s takes %zu",
             npy.data.size < size ? "truncated: " : "", npy.data.size, dtype_name(header.dtype),
             shape_text(&header.shape).chars, size);
    if (!header.is_fortran && !header.is_big_endian && (uintptr_t)tensor.data % width == 0)
        return tensor;

    tensor.data = arena_buffer(arena, size, 1);
    if (header.is_fortran)
        copy_from_fortran(tensor.data, npy.data.data, &header.shape, width);
    else
        memcpy(tensor.data, npy.data.data, size);
    if (header.is_big_endian)
        swap_bytes(tensor.data, size, width);
    return tensor;
}

static Bytes encode_header(Arena *arena, DType dtype, const Shape *shape) {
    enum { LENGTH_AT = MAGIC_SIZE + VERSION_SIZE, DICT_AT = LENGTH_AT + 2 };
    Text text = text_new(arena);
    text_add(&text, "%*s{'descr': '%c%s', 'fortran_order': False, 'shape': (", DICT_AT, "",
             dtype_size(dtype) == 1 ? '|' : '<', TYPE_CODES[dtype]);
    for (int axis = 0; axis < shape->rank; axis++)
        text_add(&text, "%s%" PRId64, axis ? ", " : "", shape->dims[axis]);
    text_add(&text, "%s), }", shape->rank == 1 ? "," : "");
    text_add(&text, "%*s\n", (int)(HEADER_ALIGNMENT - 1 - text.length % HEADER_ALIGNMENT), "");

    uint8_t *header = (uint8_t *)text.chars;
    memcpy(header, MAGIC "\1\0", LENGTH_AT);
    header[LENGTH_AT] = (uint8_t)(text.length - DICT_AT);
    header[LENGTH_AT + 1] = (uint8_t)((text.length - DICT_AT) >> 8);
    return (Bytes){header, text.length};
}

Npy npy_encode(Arena *arena, const char *name, const Tensor *tensor) {
    Tensor stored = *tensor;
    if (tensor->kind == TENSOR_DENSE && tensor->dtype == DTYPE_BF16) {
        stored.dtype = DTYPE_F32;
        stored.data = arena_buffer(arena, tensor_size(&stored), 1);
        convert_elements(DTYPE_F32, stored.data, DTYPE_BF16, tensor->data, tensor_count(tensor));
    }
    if (stored.kind != TENSOR_DENSE || !TYPE_CODES[stored.dtype])
        fail_as(STATUS_UNSUPPORTED,
                "'%s' is %s, which NumPy's files cannot hold; write to a folder", name,
                stored.kind == TENSOR_DENSE      ? dtype_name(stored.dtype)
                : stored.kind == TENSOR_SEQUENCE ? "a sequence"
                                                 : "an empty optional");
    return (Npy){encode_header(arena, stored.dtype, &stored.shape),
                 {stored.data, tensor_size(&stored)}};
}
