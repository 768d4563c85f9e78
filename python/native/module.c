// The module, its handles, and the way in and out of a call.
#include "native.h"

#include <omp.h>
#include <pthread.h>

void call_begin(Call *call) {
    call->thread = PyEval_SaveThread();
}

void call_end(Call *call, ampc_status status) {
    PyEval_RestoreThread(call->thread);
    if (status == AMPC_OK || PyErr_Occurred())
        return;
    PyObject *errors = PyImport_ImportModule("ampc._errors");
    if (errors)
        Py_XDECREF(PyObject_CallMethod(errors, "fail", "iy", (int)status, call->error.message));
    Py_XDECREF(errors);
}

PyObject *wrap_nothing(void) {
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

PyObject *wrap_text(char *text) {
    PyObject *result =
        PyErr_Occurred() ? NULL : PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
    ampc_text_free(text);
    return result;
}

#define DEFINE_HANDLE(kind)                                                                        \
    static void free_##kind(PyObject *capsule) {                                                   \
        ampc_##kind##_free(PyCapsule_GetPointer(capsule, "ampc_" #kind));                          \
    }                                                                                              \
    PyObject *wrap_##kind(ampc_##kind *handle) {                                                   \
        PyObject *capsule =                                                                        \
            PyErr_Occurred() ? NULL : PyCapsule_New(handle, "ampc_" #kind, free_##kind);           \
        if (!capsule)                                                                              \
            ampc_##kind##_free(handle);                                                            \
        return capsule;                                                                            \
    }                                                                                              \
    int as_##kind(PyObject *capsule, void *handle) {                                               \
        *(ampc_##kind **)handle =                                                                  \
            capsule == Py_None ? NULL : PyCapsule_GetPointer(capsule, "ampc_" #kind);              \
        return !PyErr_Occurred();                                                                  \
    }
FOR_HANDLES(DEFINE_HANDLE)

// A child of multiprocessing would wait for ever for OpenMP threads that it did not inherit. The
// next call starts new ones, in either process.
static void end_idle_threads(void) {
    omp_pause_resource_all(omp_pause_soft);
}

PyMODINIT_FUNC PyInit__native(void); // NOLINT(bugprone-reserved-identifier): Python's name for it

PyMODINIT_FUNC PyInit__native(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "ampc._native", .m_size = -1};
    if (pthread_atfork(end_idle_threads, NULL, NULL))
        return PyErr_NoMemory();
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddStringConstant(module, "VERSION", ampc_version()) ||
                   PyModule_AddFunctions(module, OPTIONS_METHODS) ||
                   PyModule_AddFunctions(module, MEMORY_METHODS) ||
                   PyModule_AddFunctions(module, MODEL_METHODS) ||
                   PyModule_AddFunctions(module, SESSION_METHODS) ||
                   PyModule_AddFunctions(module, GENERATE_METHODS) ||
                   PyModule_AddFunctions(module, TRAINER_METHODS) ||
                   PyModule_AddFunctions(module, LOOP_METHODS)))
        Py_CLEAR(module);
    return module;
}
