// runtime.h.
#include "native.h"

FUNCTION(dtype_name) {
    int code = 0;
    if (!PyArg_ParseTuple(arguments, "i", &code))
        return NULL;
    return PyUnicode_FromString(ampc_dtype_name((ampc_dtype)code));
}

FUNCTION(session_new) {
    ampc_model *model = NULL;
    ampc_options *options = NULL;
    if (!PyArg_ParseTuple(arguments, "O&O&", as_model, &model, as_options, &options))
        return NULL;
    ampc_session *session = NULL;
    Call call;
    call_begin(&call);
    call_end(&call, ampc_session_new(model, options, &session, &call.error));
    return wrap_session(session);
}

FUNCTION(session_port) {
    ampc_session *session = NULL;
    int is_output = 0;
    Py_ssize_t i = 0;
    if (!PyArg_ParseTuple(arguments, "O&pn", as_session, &session, &is_output, &i))
        return NULL;
    return describe_port(
        (is_output ? ampc_session_output : ampc_session_input)(session, (size_t)i));
}

static ampc_tensors *run(ampc_session *session, const Tensors *inputs, const Tensors *targets,
                         const ampc_options *options) {
    ampc_buffer *buffers = PyMem_Calloc(targets->count, sizeof *buffers);
    if (!buffers) {
        PyErr_NoMemory();
        return NULL;
    }
    for (size_t i = 0; i < targets->count; i++)
        buffers[i] = (ampc_buffer){targets->items[i].name, targets->views[i].buf,
                                   (size_t)targets->views[i].len};
    ampc_tensors *outputs = NULL;
    Call call;
    call_begin(&call);
    call_end(&call, ampc_session_run_with(session, inputs->items, inputs->count, buffers,
                                          targets->count, options, &outputs, &call.error));
    PyMem_Free(buffers);
    return outputs;
}

FUNCTION(session_run) {
    ampc_session *session = NULL;
    ampc_options *options = NULL;
    ampc_tensors *outputs = NULL;
    PyObject *input_list = NULL, *target_list = NULL;
    Tensors inputs = {0}, targets = {0};
    if (PyArg_ParseTuple(arguments, "O&OOO&", as_session, &session, &input_list, &target_list,
                         as_options, &options) &&
        tensors_borrow(&inputs, input_list, false) && tensors_borrow(&targets, target_list, true))
        outputs = run(session, &inputs, &targets, options);
    tensors_release(&inputs);
    tensors_release(&targets);
    return describe_tensors(outputs);
}

PyMethodDef SESSION_METHODS[] = {
    METHOD(dtype_name), METHOD(session_new), METHOD(session_port), METHOD(session_run), {0},
};
