// Giving memory back: outputs one by one, so that keeping one does not keep its siblings, and what
// a session keeps for later runs.
#include "native.h"

static const char LEASE[] = "ampc_lease";

// The GIL keeps two of these from running at once.
static void end_lease(PyObject *lease) {
    PyObject *terms = PyCapsule_GetContext(lease);
    ampc_tensors_drop(PyCapsule_GetPointer(lease, LEASE),
                      PyLong_AsSize_t(PyTuple_GetItem(terms, 1)));
    Py_DECREF(terms);
}

// An object that keeps the list alive, and drops one of its tensors when it ends.
FUNCTION(tensors_lease) {
    ampc_tensors *tensors = NULL;
    Py_ssize_t i = 0;
    if (!PyArg_ParseTuple(arguments, "O&n", as_tensors, &tensors, &i))
        return NULL;
    PyObject *lease = PyCapsule_New(tensors, LEASE, NULL);
    if (lease) {
        PyCapsule_SetContext(lease, Py_NewRef(arguments));
        PyCapsule_SetDestructor(lease, end_lease);
    }
    return lease;
}

FUNCTION(session_trim) {
    ampc_session *session = NULL;
    if (!PyArg_ParseTuple(arguments, "O&", as_session, &session))
        return NULL;
    Call call;
    call_begin(&call);
    ampc_session_trim(session);
    call_end(&call, AMPC_OK);
    return wrap_nothing();
}

PyMethodDef MEMORY_METHODS[] = {METHOD(tensors_lease), METHOD(session_trim), {0}};
