#include "api.h"

#include <math.h>
#include <microhttpd.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_INPUTS = 64, MAX_RANK = 12, MAX_OUTPUT_ELEMENTS = 1 << 22 };

Answer answer_error(unsigned status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    json_t *message = json_vsprintf(format, arguments);
    va_end(arguments);
    return (Answer){status, json_pack("{so?}", "error", message)};
}

static json_t *port_to_json(const ampc_port *port) {
    json_t *shape = port->rank < 0 ? json_null() : json_array();
    for (int axis = 0; axis < port->rank; axis++)
        json_array_append_new(shape, port->dims[axis] >= 0 ? json_integer(port->dims[axis])
                                                           : json_pack("s?", port->symbols[axis]));
    return json_pack("{ssssso}", "name", port->name, "type", ampc_dtype_name(port->dtype), "shape",
                     shape);
}

Answer answer_ports(const ampc_session *session) {
    json_t *inputs = json_array(), *outputs = json_array();
    for (size_t i = 0; ampc_session_input(session, i); i++)
        json_array_append_new(inputs, port_to_json(ampc_session_input(session, i)));
    for (size_t i = 0; ampc_session_output(session, i); i++)
        json_array_append_new(outputs, port_to_json(ampc_session_output(session, i)));
    return (Answer){MHD_HTTP_OK, json_pack("{soso}", "inputs", inputs, "outputs", outputs)};
}

// ---- From JSON to tensors.

typedef struct {
    ampc_tensor tensors[MAX_INPUTS];
    int64_t dims[MAX_INPUTS][MAX_RANK];
    size_t count;
} Inputs;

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

static bool store_element(ampc_dtype dtype, void *data, size_t i, const json_t *element) {
    json_int_t whole = json_integer_value(element);
    switch (dtype) {
    case AMPC_INT64:
        ((int64_t *)data)[i] = whole;
        return json_is_integer(element);
    case AMPC_INT32:
        ((int32_t *)data)[i] = (int32_t)whole;
        return json_is_integer(element) && whole == (int32_t)whole;
    case AMPC_UINT8:
        ((uint8_t *)data)[i] = (uint8_t)whole;
        return json_is_integer(element) && whole == (uint8_t)whole;
    case AMPC_BOOL:
        ((bool *)data)[i] = json_is_true(element);
        return json_is_boolean(element);
    default:
        ((double *)data)[i] = json_number_value(element);
        return json_is_number(element);
    }
}

// Returns what is wrong, or null. ampc trusts that `data` has as many elements as `dims` says.
static const char *read_tensor(const json_t *json, ampc_tensor *tensor, int64_t *dims) {
    const json_t *shape = json_object_get(json, "shape"), *list = json_object_get(json, "data");
    if (!json_is_array(shape) || json_array_size(shape) > MAX_RANK || !json_is_array(list))
        return "it needs the lists \"shape\", of at most 12 sizes, and \"data\"";
    tensor->rank = json_array_size(shape);
    tensor->dims = dims;
    size_t count = 1;
    for (size_t axis = 0; axis < tensor->rank; axis++) {
        const json_t *size = json_array_get(shape, axis);
        dims[axis] = json_is_integer(size) ? json_integer_value(size) : -1;
        if (dims[axis] < 0 || __builtin_mul_overflow(count, dims[axis], &count))
            return "its shape holds something that is not a size";
    }
    if (count != json_array_size(list))
        return "its shape does not match the length of its data";
    void *data = calloc(count + 1, ampc_dtype_size(tensor->dtype));
    tensor->data = data;
    for (size_t i = 0; data && i < count; i++)
        if (!store_element(tensor->dtype, data, i, json_array_get(list, i)))
            return "its data does not fit its type";
    return data ? NULL : "it is too large";
}

// The tensors borrow their names from the request.
static Answer read_inputs(const ampc_session *session, json_t *request, Inputs *inputs) {
    if (!json_is_object(request) || json_object_size(request) > MAX_INPUTS)
        return answer_error(MHD_HTTP_BAD_REQUEST, "expected an object of up to %d inputs",
                            MAX_INPUTS);
    const char *name = NULL;
    const json_t *json = NULL;
    json_object_foreach(request, name, json) {
        size_t i = inputs->count++;
        inputs->tensors[i] = (ampc_tensor){.name = name, .dtype = type_to_send(session, name)};
        const char *fault = read_tensor(json, &inputs->tensors[i], inputs->dims[i]);
        if (fault)
            return answer_error(MHD_HTTP_BAD_REQUEST, "input '%s': %s", name, fault);
    }
    return (Answer){MHD_HTTP_OK};
}

// ---- From tensors to JSON.

static json_t *real_to_json(double real) {
    return isfinite(real) ? json_real(real) : json_null();
}

static json_t *element_to_json(const ampc_tensor *tensor, size_t i) {
    switch (tensor->dtype) {
    case AMPC_FP32:
        return real_to_json(((const float *)tensor->data)[i]);
    case AMPC_INT64:
        return json_integer(((const int64_t *)tensor->data)[i]);
    case AMPC_INT32:
        return json_integer(((const int32_t *)tensor->data)[i]);
    case AMPC_UINT8:
        return json_integer(((const uint8_t *)tensor->data)[i]);
    case AMPC_BOOL:
        return json_boolean(((const bool *)tensor->data)[i]);
    default:
        return NULL;
    }
}

// Null if the service cannot send it.
static json_t *tensor_to_json(const ampc_tensor *tensor) {
    json_t *shape = json_array(), *data = json_array();
    size_t count = 1;
    for (size_t axis = 0; axis < tensor->rank; axis++) {
        json_array_append_new(shape, json_integer(tensor->dims[axis]));
        count *= (size_t)tensor->dims[axis];
    }
    bool is_sent = tensor->kind == AMPC_DENSE && count <= MAX_OUTPUT_ELEMENTS;
    for (size_t i = 0; is_sent && i < count; i++)
        is_sent = json_array_append_new(data, element_to_json(tensor, i)) == 0;
    json_t *json = json_pack("{soso}", "shape", shape, "data", data);
    if (!is_sent)
        json_decref(json);
    return is_sent ? json : NULL;
}

static Answer write_outputs(const ampc_tensors *outputs) {
    json_t *body = json_object();
    for (size_t i = 0; i < ampc_tensors_count(outputs); i++) {
        const ampc_tensor *output = &ampc_tensors_items(outputs)[i];
        if (json_object_set_new(body, output->name, tensor_to_json(output)) != 0) {
            json_decref(body);
            return answer_error(MHD_HTTP_NOT_IMPLEMENTED,
                                "output '%s' is too large, or of a type that is not sent",
                                output->name);
        }
    }
    return (Answer){MHD_HTTP_OK, body};
}

// ---- The call.

static unsigned http_status(ampc_status status) {
    switch (status) {
    case AMPC_INVALID:
    case AMPC_USAGE:
        return MHD_HTTP_BAD_REQUEST;
    case AMPC_OVERFLOW:
        return MHD_HTTP_UNPROCESSABLE_CONTENT;
    case AMPC_NO_MEMORY:
    case AMPC_TIMEOUT:
    case AMPC_CANCELLED:
        return MHD_HTTP_SERVICE_UNAVAILABLE;
    default:
        return MHD_HTTP_INTERNAL_SERVER_ERROR;
    }
}

static Answer infer(ampc_session *session, const ampc_options *options, const Inputs *inputs) {
    ampc_error error;
    ampc_tensors *outputs = NULL;
    if (ampc_session_run_with(session, inputs->tensors, inputs->count, NULL, 0, options, &outputs,
                              &error))
        return answer_error(http_status(error.status), "%s", error.message);
    Answer answer = write_outputs(outputs);
    ampc_tensors_free(outputs);
    return answer;
}

Answer answer_inference(ampc_session *session, const ampc_options *options, const char *request,
                        size_t size) {
    json_error_t error;
    json_t *json = json_loadb(request ? request : "", size, JSON_REJECT_DUPLICATES, &error);
    if (!json)
        return answer_error(MHD_HTTP_BAD_REQUEST, "not JSON, at byte %d", error.position);
    Inputs inputs = {0};
    Answer answer = read_inputs(session, json, &inputs);
    if (answer.status == MHD_HTTP_OK)
        answer = infer(session, options, &inputs);
    for (size_t i = 0; i < inputs.count; i++)
        free((void *)inputs.tensors[i].data);
    json_decref(json);
    return answer;
}
