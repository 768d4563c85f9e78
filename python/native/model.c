// model.h and check.h.
#include "native.h"

FUNCTION(model_load) {
    const char *path = NULL;
    if (!PyArg_ParseTuple(arguments, "y", &path))
        return NULL;
    ampc_model *model = NULL;
    Call call;
    call_begin(&call);
    call_end(&call, ampc_model_load(path, &model, &call.error));
    return wrap_model(model);
}

static void release_bytes(void *bytes) {
    PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF(bytes);
    PyGILState_Release(state);
}

// `bytes` never change, so the weights stay in them. Any other buffer is copied.
FUNCTION(model_load_bytes) {
    Py_buffer view;
    if (!PyArg_ParseTuple(arguments, "y*", &view))
        return NULL;
    PyObject *lent = PyBytes_Check(view.obj) ? Py_NewRef(view.obj) : NULL;
    ampc_model *model = NULL;
    Call call;
    call_begin(&call);
    call_end(&call, ampc_model_load_bytes(view.buf, (size_t)view.len, lent ? release_bytes : NULL,
                                          lent, &model, &call.error));
    if (!model)
        Py_XDECREF(lent);
    PyBuffer_Release(&view);
    return wrap_model(model);
}

FUNCTION(model_convert) {
    ampc_model *model = NULL, *mixed = NULL;
    ampc_options *options = NULL;
    if (!PyArg_ParseTuple(arguments, "O&O&", as_model, &model, as_options, &options))
        return NULL;
    Call call;
    call_begin(&call);
    call_end(&call, ampc_model_convert(model, options, &mixed, &call.error));
    return wrap_model(mixed);
}

FUNCTION(folder_convert) {
    const char *folder = NULL, *output = NULL;
    ampc_options *options = NULL;
    if (!PyArg_ParseTuple(arguments, "yyO&", &folder, &output, as_options, &options))
        return NULL;
    char *text = NULL;
    Call call;
    call_begin(&call);
    call_end(&call, ampc_folder_convert(folder, output, options, &text, &call.error));
    return wrap_text(text);
}

// A converter for "O&", from bytes or None.
static int as_path(PyObject *object, void *path) {
    return object == Py_None || PyArg_Parse(object, "y", path);
}

// For a job that reads up to two sets of samples, and writes a model.
FUNCTION(model_check_paths) {
    ampc_model *model = NULL;
    ampc_options *options = NULL;
    ampc_path paths[] = {
        {AMPC_PATH_SAMPLES, "data"}, {AMPC_PATH_SAMPLES, "validate"}, {AMPC_PATH_MODEL, "output"}};
    if (!PyArg_ParseTuple(arguments, "O&O&O&O&O&", as_model, &model, as_options, &options, as_path,
                          &paths[0].path, as_path, &paths[1].path, as_path, &paths[2].path))
        return NULL;
    Call call;
    call_begin(&call);
    call_end(&call, ampc_model_check_paths(model, options, paths, sizeof paths / sizeof *paths,
                                           &call.error));
    return wrap_nothing();
}

FUNCTION(model_save) {
    ampc_model *model = NULL;
    ampc_options *options = NULL;
    const char *path = NULL;
    if (!PyArg_ParseTuple(arguments, "O&yO&", as_model, &model, &path, as_options, &options))
        return NULL;
    Call call;
    call_begin(&call);
    call_end(&call, ampc_model_save(model, path, options, NULL, &call.error));
    return wrap_nothing();
}

FUNCTION(model_save_bytes) {
    ampc_model *model = NULL;
    ampc_options *options = NULL;
    if (!PyArg_ParseTuple(arguments, "O&O&", as_model, &model, as_options, &options))
        return NULL;
    void *bytes = NULL;
    size_t size = 0;
    Call call;
    call_begin(&call);
    call_end(&call, ampc_model_save_bytes(model, options, &bytes, &size, &call.error));
    PyObject *result = PyErr_Occurred() ? NULL : PyBytes_FromStringAndSize(bytes, (Py_ssize_t)size);
    ampc_bytes_free(bytes);
    return result;
}

FUNCTION(model_save_plan) {
    ampc_model *model = NULL;
    const char *path = NULL;
    if (!PyArg_ParseTuple(arguments, "O&y", as_model, &model, &path))
        return NULL;
    Call call;
    call_begin(&call);
    call_end(&call, ampc_model_save_plan(model, path, &call.error));
    return wrap_nothing();
}

FUNCTION(model_save_page) {
    ampc_model *model = NULL;
    ampc_options *options = NULL;
    const char *path = NULL;
    if (!PyArg_ParseTuple(arguments, "O&yO&", as_model, &model, &path, as_options, &options))
        return NULL;
    Call call;
    call_begin(&call);
    call_end(&call, ampc_model_save_page(model, path, options, &call.error));
    return wrap_nothing();
}

FUNCTION(model_report) {
    ampc_model *model = NULL;
    int report = 0;
    if (!PyArg_ParseTuple(arguments, "O&i", as_model, &model, &report))
        return NULL;
    char *text = NULL;
    Call call;
    call_begin(&call);
    call_end(&call, ampc_model_report(model, (ampc_report)report, &text, &call.error));
    return wrap_text(text);
}

static PyObject *describe_shape(const ampc_port *port) {
    if (port->rank < 0)
        return Py_NewRef(Py_None);
    PyObject *shape = PyList_New(0);
    for (int axis = 0; shape && axis < port->rank; axis++)
        shape = list_with(shape, port->dims[axis] >= 0 ? PyLong_FromLongLong(port->dims[axis])
                                                       : Py_BuildValue("y", port->symbols[axis]));
    return shape;
}

PyObject *describe_port(const ampc_port *port) {
    if (!port)
        return Py_NewRef(Py_None);
    return Py_BuildValue("(ysNii)", port->name, ampc_dtype_name(port->dtype), describe_shape(port),
                         port->is_sequence, port->may_omit);
}

FUNCTION(model_port) {
    ampc_model *model = NULL;
    int is_output = 0;
    Py_ssize_t i = 0;
    if (!PyArg_ParseTuple(arguments, "O&pn", as_model, &model, &is_output, &i))
        return NULL;
    return describe_port((is_output ? ampc_model_output : ampc_model_input)(model, (size_t)i));
}

FUNCTION(check_new) {
    ampc_model *original = NULL, *mixed = NULL;
    ampc_options *options = NULL;
    if (!PyArg_ParseTuple(arguments, "O&O&O&", as_model, &original, as_model, &mixed, as_options,
                          &options))
        return NULL;
    ampc_check *check = NULL;
    Call call;
    call_begin(&call);
    call_end(&call, ampc_check_new(original, mixed, options, &check, &call.error));
    return wrap_check(check);
}

FUNCTION(check_passed) {
    ampc_check *check = NULL;
    if (!PyArg_ParseTuple(arguments, "O&", as_check, &check))
        return NULL;
    return PyBool_FromLong(ampc_check_passed(check));
}

FUNCTION(check_report) {
    ampc_check *check = NULL;
    if (!PyArg_ParseTuple(arguments, "O&", as_check, &check))
        return NULL;
    char *text = NULL;
    Call call;
    call_begin(&call);
    call_end(&call, ampc_check_report(check, &text, &call.error));
    return wrap_text(text);
}

FUNCTION(check_save_page) {
    ampc_check *check = NULL;
    const char *path = NULL;
    if (!PyArg_ParseTuple(arguments, "O&y", as_check, &check, &path))
        return NULL;
    Call call;
    call_begin(&call);
    call_end(&call, ampc_check_save_page(check, path, &call.error));
    return wrap_nothing();
}

PyMethodDef MODEL_METHODS[] = {
    METHOD(model_load),        METHOD(model_load_bytes),
    METHOD(model_check_paths), METHOD(model_convert),
    METHOD(model_save),        METHOD(model_save_bytes),
    METHOD(model_save_plan),   METHOD(model_save_page),
    METHOD(model_report),      METHOD(model_port),
    METHOD(check_new),         METHOD(check_passed),
    METHOD(check_report),      METHOD(check_save_page),
    METHOD(folder_convert),    {0},
};
