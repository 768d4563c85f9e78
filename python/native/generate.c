// generate.h.
#include "native.h"

FUNCTION(state_new) {
    ampc_session *session = NULL;
    ampc_options *options = NULL;
    if (!PyArg_ParseTuple(arguments, "O&O&", as_session, &session, as_options, &options))
        return NULL;
    ampc_state *state = NULL;
    Call call;
    call_begin(&call);
    call_end(&call, ampc_state_new(session, options, &state, &call.error));
    return wrap_state(state);
}

FUNCTION(state_run) {
    ampc_state *state = NULL;
    ampc_options *options = NULL;
    ampc_tensors *outputs = NULL;
    PyObject *list = NULL;
    Tensors inputs = {0};
    if (PyArg_ParseTuple(arguments, "O&OO&", as_state, &state, &list, as_options, &options) &&
        tensors_borrow(&inputs, list, false)) {
        Call call;
        call_begin(&call);
        call_end(&call,
                 ampc_state_run(state, inputs.items, inputs.count, options, &outputs, &call.error));
    }
    tensors_release(&inputs);
    return describe_tensors(outputs);
}

FUNCTION(state_length) {
    ampc_state *state = NULL;
    if (!PyArg_ParseTuple(arguments, "O&", as_state, &state))
        return NULL;
    return PyLong_FromSize_t(ampc_state_length(state));
}

FUNCTION(state_truncate) {
    ampc_state *state = NULL;
    Py_ssize_t length = 0;
    if (!PyArg_ParseTuple(arguments, "O&n", as_state, &state, &length))
        return NULL;
    Call call;
    call_begin(&call);
    call_end(&call, ampc_state_truncate(state, (size_t)length, &call.error));
    return wrap_nothing();
}

FUNCTION(state_read) {
    ampc_state *state = NULL;
    if (!PyArg_ParseTuple(arguments, "O&", as_state, &state))
        return NULL;
    ampc_tensors *tensors = NULL;
    Call call;
    call_begin(&call);
    call_end(&call, ampc_state_read(state, &tensors, &call.error));
    return describe_tensors(tensors);
}

// The prompt is among the options.
FUNCTION(generation_new) {
    ampc_session *session = NULL;
    ampc_state *state = NULL;
    ampc_options *options = NULL;
    if (!PyArg_ParseTuple(arguments, "O&O&O&", as_session, &session, as_state, &state, as_options,
                          &options))
        return NULL;
    ampc_generation *generation = NULL;
    Call call;
    call_begin(&call);
    call_end(&call,
             ampc_generation_new(session, state, NULL, 0, options, &generation, &call.error));
    return wrap_generation(generation);
}

FUNCTION(generation_next) {
    ampc_generation *generation = NULL;
    if (!PyArg_ParseTuple(arguments, "O&", as_generation, &generation))
        return NULL;
    int64_t id = 0;
    Call call;
    call_begin(&call);
    call_end(&call, ampc_generation_next(generation, &id, &call.error));
    return PyErr_Occurred() ? NULL : PyLong_FromLongLong(id);
}

FUNCTION(generation_report) {
    ampc_generation *generation = NULL;
    if (!PyArg_ParseTuple(arguments, "O&", as_generation, &generation))
        return NULL;
    char *text = NULL;
    Call call;
    call_begin(&call);
    call_end(&call, ampc_generation_report(generation, &text, &call.error));
    return wrap_text(text);
}

PyMethodDef GENERATE_METHODS[] = {
    METHOD(state_new),       METHOD(state_run),         METHOD(state_length),
    METHOD(state_truncate),  METHOD(state_read),        METHOD(generation_new),
    METHOD(generation_next), METHOD(generation_report), {0},
};
