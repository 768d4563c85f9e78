// Arrays in and out, with no copy either way.
#include "native.h"

_Static_assert(sizeof(Py_ssize_t) == sizeof(int64_t), "a buffer's shape serves as dims");

static bool borrow_item(Tensors *tensors, size_t i, PyObject *entry, bool writable) {
    ampc_tensor *tensor = &tensors->items[i];
    PyObject *value = NULL;
    int dtype = 0;
    if (!PyArg_ParseTuple(entry, "yiO", &tensor->name, &dtype, &value))
        return false;
    tensor->dtype = (ampc_dtype)dtype;
    if (value == Py_None) {
        tensor->kind = AMPC_NONE;
    } else if (PyList_Check(value)) {
        Tensors *sequence = &tensors->sequences[i];
        if (!tensors_borrow(sequence, value, writable))
            return false;
        *tensor = (ampc_tensor){tensor->name,      tensor->dtype,   1,
                                &sequence->length, sequence->items, AMPC_SEQUENCE};
    } else {
        // Without its format, which NumPy cannot spell for bf16.
        Py_buffer *view = &tensors->views[i];
        if (PyObject_GetBuffer(value, view, writable ? PyBUF_CONTIG : PyBUF_CONTIG_RO))
            return false;
        *tensor = (ampc_tensor){tensor->name,       tensor->dtype,
                                (size_t)view->ndim, (const int64_t *)view->shape,
                                view->buf,          AMPC_DENSE};
    }
    return true;
}

bool tensors_borrow(Tensors *tensors, PyObject *list, bool writable) {
    Py_ssize_t length = PyList_Size(list);
    if (length < 0)
        return false;
    tensors->items = PyMem_Calloc((size_t)length, sizeof *tensors->items);
    tensors->views = PyMem_Calloc((size_t)length, sizeof *tensors->views);
    tensors->sequences = PyMem_Calloc((size_t)length, sizeof *tensors->sequences);
    if (!tensors->items || !tensors->views || !tensors->sequences) {
        PyErr_NoMemory();
        return false;
    }
    tensors->length = length;
    tensors->count = (size_t)length;
    for (Py_ssize_t i = 0; i < length; i++)
        if (!borrow_item(tensors, (size_t)i, PyList_GetItem(list, i), writable))
            return false;
    return true;
}

void tensors_release(Tensors *tensors) {
    for (size_t i = 0; i < tensors->count; i++) {
        PyBuffer_Release(&tensors->views[i]);
        tensors_release(&tensors->sequences[i]);
    }
    PyMem_Free(tensors->items);
    PyMem_Free(tensors->views);
    PyMem_Free(tensors->sequences);
}

PyObject *list_with(PyObject *list, PyObject *item) {
    if (list && (!item || PyList_Append(list, item)))
        Py_CLEAR(list);
    Py_XDECREF(item);
    return list;
}

static PyObject *describe_items(const ampc_tensor *items, size_t count);

static PyObject *describe_value(const ampc_tensor *tensor) {
    if (tensor->kind == AMPC_NONE)
        return Py_NewRef(Py_None);
    if (tensor->kind == AMPC_SEQUENCE)
        return describe_items(tensor->data, (size_t)tensor->dims[0]);
    PyObject *shape = PyList_New(0);
    for (size_t axis = 0; shape && axis < tensor->rank; axis++)
        shape = list_with(shape, PyLong_FromLongLong(tensor->dims[axis]));
    return Py_BuildValue("(NN)", shape, PyLong_FromVoidPtr((void *)tensor->data));
}

static PyObject *describe_items(const ampc_tensor *items, size_t count) {
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < count; i++)
        list = list_with(list, Py_BuildValue("(yiN)", items[i].name ? items[i].name : "",
                                             (int)items[i].dtype, describe_value(&items[i])));
    return list;
}

PyObject *describe_tensors(ampc_tensors *tensors) {
    PyObject *owner = wrap_tensors(tensors);
    if (!owner)
        return NULL;
    return Py_BuildValue("(NN)", owner,
                         describe_items(ampc_tensors_items(tensors), ampc_tensors_count(tensors)));
}
