// ampc._native: the library's functions, one for one. Handles are capsules, and _native.pyi has the
// signatures. It uses the public headers and Python's stable ABI alone.
#pragma once

#define Py_LIMITED_API 0x030B0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <ampc/ampc.h>
#include <stdbool.h>
#include <string.h>

// A call into the library, during which other threads run Python:
//
//     call_begin(&call);
//     call_end(&call, ampc_model_load(path, &model, &call.error));
//     return wrap_model(model);
//
// call_end() raises the failure, unless a callback or a signal handler has raised already. Then the
// functions that wrap a result free it instead.
typedef struct {
    PyThreadState *thread;
    ampc_error error;
} Call;

void call_begin(Call *call);
void call_end(Call *call, ampc_status status);

PyObject *wrap_nothing(void);
PyObject *wrap_text(char *text);

// as_KIND is a converter for "O&". It gives null for None.
#define DECLARE_HANDLE(kind)                                                                       \
    PyObject *wrap_##kind(ampc_##kind *handle);                                                    \
    int as_##kind(PyObject *capsule, void *handle);
#define FOR_HANDLES(X)                                                                             \
    X(options)                                                                                     \
    X(model) X(session) X(tensors) X(check) X(trainer) X(dataset) X(scaler) X(state) X(generation)
FOR_HANDLES(DECLARE_HANDLE)

// The caller's arrays, held where they are.
typedef struct Tensors {
    size_t count;
    ampc_tensor *items;
    Py_buffer *views;          // one for each item, which a dense one uses
    struct Tensors *sequences; // likewise, for a sequence
    int64_t length;            // `count`, as the dims of the sequence that these may be
} Tensors;

// From a list of (name, dtype, value), where a value is a buffer, None, or such a list for a
// sequence. Release them whether or not it succeeds.
bool tensors_borrow(Tensors *tensors, PyObject *list, bool writable);
void tensors_release(Tensors *tensors);
// (owner, [(name, dtype, value)]), where a value is (shape, address), None, or such a list.
PyObject *describe_tensors(ampc_tensors *tensors);
PyObject *describe_port(const ampc_port *port); // None for null
PyObject *describe_step(const ampc_step *step);

extern PyMethodDef MEMORY_METHODS[];

// Appends the item, and takes both references. Null if either is.
PyObject *list_with(PyObject *list, PyObject *item);

extern PyMethodDef OPTIONS_METHODS[], MODEL_METHODS[], SESSION_METHODS[], GENERATE_METHODS[],
    TRAINER_METHODS[], LOOP_METHODS[];

#define FUNCTION(name) static PyObject *name(PyObject *Py_UNUSED(module), PyObject *arguments)
#define METHOD(name)                                                                               \
    { #name, name, METH_VARARGS, NULL }
