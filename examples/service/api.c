#include "api.h"

#include <jansson.h>
#include <math.h>
#include <microhttpd.h>
#include <stdarg.h>

#include "inputs.h"

enum { MAX_OUTPUT_ELEMENTS = 1 << 22 };

static int add_piece(const char *piece, size_t size, void *body) {
    return buffer_add(body, piece, size) ? 0 : -1;
}

static void add_text(Buffer *body, const char *text) {
    buffer_add(body, text, strlen(text));
}

// Frees the JSON.
static void add_json(Buffer *body, json_t *json) {
    size_t flags = JSON_ENCODE_ANY | JSON_COMPACT | JSON_REAL_PRECISION(9);
    body->has_failed |= json_dump_callback(json, add_piece, body, flags) != 0;
    json_decref(json);
}

static Answer answer_json(unsigned status, json_t *json) {
    Answer answer = {status};
    add_json(&answer.body, json);
    return answer;
}

Answer answer_error(unsigned status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    json_t *message = json_vsprintf(format, arguments);
    va_end(arguments);
    return answer_json(status, json_pack("{so?}", "error", message));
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
    return answer_json(MHD_HTTP_OK, json_pack("{soso}", "inputs", inputs, "outputs", outputs));
}

// ---- From tensors to JSON, an element at a time: a tree of them all would be far larger.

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

// Returns whether the service can send it.
static bool add_tensor(Buffer *body, const ampc_tensor *tensor) {
    size_t count = 1;
    add_text(body, "{\"shape\":[");
    for (size_t axis = 0; axis < tensor->rank; axis++) {
        add_text(body, axis ? "," : "");
        add_json(body, json_integer(tensor->dims[axis]));
        count *= (size_t)tensor->dims[axis];
    }
    if (tensor->kind != AMPC_DENSE || count > MAX_OUTPUT_ELEMENTS)
        return false;
    add_text(body, "],\"data\":[");
    for (size_t i = 0; i < count; i++) {
        json_t *element = element_to_json(tensor, i);
        if (!element)
            return false;
        add_text(body, i ? "," : "");
        add_json(body, element);
    }
    add_text(body, "]}");
    return true;
}

static Answer write_outputs(const ampc_tensors *outputs) {
    Buffer body = {0};
    add_text(&body, "{");
    for (size_t i = 0; i < ampc_tensors_count(outputs); i++) {
        const ampc_tensor *output = &ampc_tensors_items(outputs)[i];
        add_text(&body, i ? "," : "");
        add_json(&body, json_string(output->name));
        add_text(&body, ":");
        if (!add_tensor(&body, output)) {
            free(body.bytes);
            return answer_error(MHD_HTTP_NOT_IMPLEMENTED,
                                "output '%s' is too large, or of a type that is not sent",
                                output->name);
        }
    }
    add_text(&body, "}");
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

// A message opens with the model's path and ": ". It may shorten the path or replace odd characters
// in it, so this goes by the separators, of which the path may hold some too.
static const char *without_path(const char *message, const char *path) {
    for (const char *end; path && (end = strstr(message, ": ")); message = end + 2) {
        path = strstr(path, ": ");
        path = path ? path + 2 : NULL;
    }
    return message;
}

static Answer infer(const Model *model, const Inputs *inputs) {
    ampc_error error;
    ampc_tensors *outputs = NULL;
    if (ampc_session_run_with(model->session, inputs->tensors, inputs->count, NULL, 0,
                              model->options, &outputs, &error))
        return answer_error(http_status(error.status), "%s",
                            without_path(error.message, model->path));
    Answer answer = write_outputs(outputs);
    ampc_tensors_free(outputs);
    return answer;
}

static Answer explain(Fault fault) {
    if (fault.input)
        return answer_error(MHD_HTTP_BAD_REQUEST, "input '%s': %s, at byte %zu", fault.input,
                            fault.cause, fault.byte);
    return answer_error(MHD_HTTP_BAD_REQUEST, "%s, at byte %zu", fault.cause, fault.byte);
}

Answer answer_inference(const Model *model, const Buffer *request) {
    Inputs inputs = {0};
    Fault fault = inputs_read(&inputs, model->session, request->bytes, request->size);
    Answer answer = fault.cause ? explain(fault) : infer(model, &inputs);
    inputs_free(&inputs);
    return answer;
}
