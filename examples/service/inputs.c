// Jansson's tree of a whole request can take 80 times its size. So this steps through the objects
// and the lists of data, and gives Jansson one name, shape or element at a time.
#include "inputs.h"

#include <jansson.h>
#include <stdio.h>

#include "buffer.h"

enum { MAX_VALUE_SIZE = 64 << 10 };

typedef struct {
    const char *text;
    size_t size, at;
    Fault fault;
    const char *name; // of the input that is being read; else null
} Reader;

static bool is_fine(const Reader *reader) {
    return !reader->fault.cause;
}

// The first fault counts.
static void refuse(Reader *reader, const char *cause) {
    if (is_fine(reader))
        reader->fault = (Fault){cause, reader->name, reader->at};
}

// ---- JSON, a piece at a time.

static void expect(Reader *reader, bool is_json) {
    if (!is_json)
        refuse(reader, "not JSON");
}

// The next character that is no space, or EOF.
static int peek(Reader *reader) {
    static const char SPACES[] = {' ', '\t', '\r', '\n'};
    for (; reader->at < reader->size; reader->at++)
        if (!memchr(SPACES, reader->text[reader->at], sizeof SPACES))
            return (unsigned char)reader->text[reader->at];
    return EOF;
}

static bool take(Reader *reader, char mark) {
    bool is_next = peek(reader) == mark;
    reader->at += is_next;
    return is_next;
}

// The caller frees it. Null after a fault.
static json_t *take_value(Reader *reader) {
    size_t left = peek(reader) == EOF ? 0 : reader->size - reader->at;
    json_error_t error;
    json_t *value =
        json_loadb(reader->text + reader->at, left < MAX_VALUE_SIZE ? left : MAX_VALUE_SIZE,
                   JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, &error);
    reader->at += (size_t)error.position;
    if (error.position == MAX_VALUE_SIZE)
        refuse(reader, "only a list of \"data\" may take 64 KiB or more");
    expect(reader, value);
    return value;
}

static json_t *take_key(Reader *reader) {
    json_t *key = take_value(reader);
    expect(reader, json_is_string(key) && take(reader, ':'));
    return key;
}

// Whether the open list or object has an i-th item.
static bool has_item(Reader *reader, size_t i, char closing) {
    if (!is_fine(reader) || take(reader, closing))
        return false;
    expect(reader, i == 0 || take(reader, ','));
    return is_fine(reader);
}

// ---- Tensors.

// Floats go as fp64, which ampc narrows, refusing what does not fit. It also refuses unknown names.
static ampc_dtype type_to_send(const ampc_session *session, const char *name) {
    const ampc_port *port = NULL;
    for (size_t i = 0; (port = ampc_session_input(session, i)); i++)
        if (strcmp(port->name, name) == 0)
            break;
    bool is_whole = port && (port->dtype == AMPC_INT64 || port->dtype == AMPC_INT32 ||
                             port->dtype == AMPC_UINT8 || port->dtype == AMPC_BOOL);
    return is_whole ? port->dtype : AMPC_FP64;
}

// Returns whether it fits the type.
static bool add_element(Buffer *data, ampc_dtype dtype, const json_t *element) {
    json_int_t whole = json_integer_value(element);
    switch (dtype) {
    case AMPC_INT64:
        buffer_add(data, &(int64_t){whole}, sizeof(int64_t));
        return json_is_integer(element);
    case AMPC_INT32:
        buffer_add(data, &(int32_t){(int32_t)whole}, sizeof(int32_t));
        return json_is_integer(element) && whole == (int32_t)whole;
    case AMPC_UINT8:
        buffer_add(data, &(uint8_t){(uint8_t)whole}, sizeof(uint8_t));
        return json_is_integer(element) && whole == (uint8_t)whole;
    case AMPC_BOOL:
        buffer_add(data, &(bool){json_is_true(element)}, sizeof(bool));
        return json_is_boolean(element);
    default:
        buffer_add(data, &(double){json_number_value(element)}, sizeof(double));
        return json_is_number(element);
    }
}

// Returns the number of elements.
static size_t read_data(Reader *reader, ampc_tensor *tensor) {
    Buffer data = {0};
    buffer_add(&data, "", 0); // so that even no elements have an address
    size_t count = 0;
    for (; has_item(reader, count, ']'); count++) {
        json_t *element = take_value(reader);
        if (!add_element(&data, tensor->dtype, element))
            refuse(reader, "its data does not fit its type");
        json_decref(element);
    }
    tensor->data = data.bytes;
    if (data.has_failed)
        refuse(reader, "it is too large");
    return count;
}

// Returns the number of elements.
static size_t read_shape(Reader *reader, ampc_tensor *tensor, int64_t *dims) {
    json_t *shape = take_value(reader);
    if (json_is_array(shape) && json_array_size(shape) <= MAX_RANK) {
        tensor->rank = json_array_size(shape);
        tensor->dims = dims;
    }
    size_t count = 1;
    for (size_t axis = 0; axis < tensor->rank; axis++) {
        const json_t *size = json_array_get(shape, axis);
        dims[axis] = json_is_integer(size) ? json_integer_value(size) : -1;
        if (dims[axis] < 0 || __builtin_mul_overflow(count, dims[axis], &count))
            refuse(reader, "its shape holds something that is not a size");
    }
    json_decref(shape);
    return count;
}

// ampc trusts that `data` has as many elements as `dims` says.
static void read_tensor(Reader *reader, ampc_tensor *tensor, int64_t *dims) {
    size_t wanted = 0, given = 0;
    bool is_object = take(reader, '{');
    for (size_t i = 0; is_object && has_item(reader, i, '}'); i++) {
        json_t *key = take_key(reader);
        bool is_shape = is_fine(reader) && strcmp(json_string_value(key), "shape") == 0;
        bool is_data = is_fine(reader) && strcmp(json_string_value(key), "data") == 0;
        json_decref(key);
        if ((is_shape && tensor->dims) || (is_data && tensor->data))
            refuse(reader, "it has a key twice");
        else if (is_shape)
            wanted = read_shape(reader, tensor, dims);
        else if (is_data && take(reader, '['))
            given = read_data(reader, tensor);
        else
            json_decref(take_value(reader));
    }
    if (!tensor->dims || !tensor->data)
        refuse(reader, "it needs the lists \"shape\", of at most 12 sizes, and \"data\"");
    if (wanted != given)
        refuse(reader, "its shape does not match the length of its data");
}

Fault inputs_read(Inputs *inputs, const ampc_session *session, const char *text, size_t size) {
    Reader reader = {text, size};
    expect(&reader, peek(&reader) != EOF);
    if (!take(&reader, '{'))
        refuse(&reader, "expected an object of inputs");
    for (size_t i = 0; has_item(&reader, i, '}'); i++) {
        json_t *key = take_key(&reader);
        reader.name = is_fine(&reader) && i < MAX_INPUTS ? strdup(json_string_value(key)) : NULL;
        json_decref(key);
        if (!reader.name) {
            refuse(&reader, "expected an object of up to 64 inputs");
            break;
        }
        inputs->tensors[i] = (ampc_tensor){reader.name, type_to_send(session, reader.name)};
        inputs->count++;
        read_tensor(&reader, &inputs->tensors[i], inputs->dims[i]);
        reader.name = NULL;
    }
    expect(&reader, peek(&reader) == EOF);
    return reader.fault;
}

void inputs_free(Inputs *inputs) {
    for (size_t i = 0; i < inputs->count; i++) {
        free((void *)inputs->tensors[i].name);
        free((void *)inputs->tensors[i].data);
    }
}
