// Options and their callbacks. These run on the calling thread, so an exception that one raises
// stays pending there, and the next poll cancels the call.
#include "native.h"

static int on_poll(void *Py_UNUSED(user)) {
    PyGILState_STATE state = PyGILState_Ensure();
    bool has_raised = PyErr_Occurred() || PyErr_CheckSignals();
    PyGILState_Release(state);
    return has_raised;
}

static void on_note(void *callback, const char *note) {
    PyGILState_STATE state = PyGILState_Ensure();
    if (!PyErr_Occurred())
        Py_XDECREF(PyObject_CallFunction(callback, "y", note));
    PyGILState_Release(state);
}

static void on_progress(void *callback, const char *stage, uint64_t done, uint64_t total) {
    PyGILState_STATE state = PyGILState_Ensure();
    if (!PyErr_Occurred())
        Py_XDECREF(PyObject_CallFunction(callback, "sKK", stage, (unsigned long long)done,
                                         (unsigned long long)total));
    PyGILState_Release(state);
}

static int on_step(void *callback, const ampc_step *step) {
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *answer =
        PyErr_Occurred() ? NULL : PyObject_CallFunction(callback, "(N)", describe_step(step));
    bool stops = !answer || PyObject_IsTrue(answer);
    Py_XDECREF(answer);
    PyGILState_Release(state);
    return stops;
}

// The callbacks are borrowed: they must outlive the options and all that is made with them.
FUNCTION(options_new) {
    PyObject *note = NULL, *progress = NULL, *step = NULL;
    if (!PyArg_ParseTuple(arguments, "OOO", &note, &progress, &step))
        return NULL;
    ampc_options *options = NULL;
    Call call;
    call_begin(&call);
    call_end(&call, ampc_options_new(&options, &call.error));
    ampc_options_on_poll(options, on_poll, NULL);
    ampc_options_on_note(options, on_note, note);
    if (progress != Py_None)
        ampc_options_on_progress(options, on_progress, progress);
    if (step != Py_None)
        ampc_options_on_step(options, on_step, step);
    return wrap_options(options);
}

FUNCTION(options_set) {
    ampc_options *options = NULL;
    const char *key = NULL, *value = NULL;
    if (!PyArg_ParseTuple(arguments, "O&sy", as_options, &options, &key, &value))
        return NULL;
    Call call;
    call_begin(&call);
    call_end(&call, ampc_options_set(options, key, value, &call.error));
    return wrap_nothing();
}

FUNCTION(options_add_sample) {
    ampc_options *options = NULL;
    PyObject *list = NULL;
    Tensors sample = {0};
    if (PyArg_ParseTuple(arguments, "O&O", as_options, &options, &list) &&
        tensors_borrow(&sample, list, false)) {
        Call call;
        call_begin(&call);
        call_end(&call, ampc_options_add_sample(options, sample.items, sample.count, &call.error));
    }
    tensors_release(&sample);
    return wrap_nothing();
}

FUNCTION(options_cancel) {
    ampc_options *options = NULL;
    if (!PyArg_ParseTuple(arguments, "O&", as_options, &options))
        return NULL;
    ampc_options_cancel(options);
    return wrap_nothing();
}

PyMethodDef OPTIONS_METHODS[] = {
    METHOD(options_new),
    METHOD(options_set),
    METHOD(options_add_sample),
    METHOD(options_cancel),
    {0},
};
