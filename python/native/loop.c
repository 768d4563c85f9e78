// The parts of train.h that are for a loop of the caller's own.
#include "native.h"

FUNCTION(trainer_gradients) {
    ampc_trainer *trainer = NULL;
    ampc_tensors *gradients = NULL, *outputs = NULL;
    PyObject *list = NULL;
    int wants_outputs = 0;
    double loss = 0;
    Tensors batch = {0};
    if (PyArg_ParseTuple(arguments, "O&Op", as_trainer, &trainer, &list, &wants_outputs) &&
        tensors_borrow(&batch, list, false)) {
        Call call;
        call_begin(&call);
        call_end(&call, ampc_trainer_gradients(trainer, batch.items, batch.count, &loss, &gradients,
                                               wants_outputs ? &outputs : NULL, &call.error));
    }
    tensors_release(&batch);
    PyObject *first = describe_tensors(gradients);
    PyObject *second = wants_outputs ? describe_tensors(outputs) : Py_NewRef(Py_None);
    return Py_BuildValue("(dNN)", loss, first, second);
}

FUNCTION(trainer_forward) {
    ampc_trainer *trainer = NULL;
    ampc_tensors *outputs = NULL;
    PyObject *list = NULL;
    int training = 0;
    Tensors batch = {0};
    if (PyArg_ParseTuple(arguments, "O&Op", as_trainer, &trainer, &list, &training) &&
        tensors_borrow(&batch, list, false)) {
        Call call;
        call_begin(&call);
        call_end(&call, ampc_trainer_forward(trainer, batch.items, batch.count, training, &outputs,
                                             &call.error));
    }
    tensors_release(&batch);
    return describe_tensors(outputs);
}

FUNCTION(trainer_backward) {
    ampc_trainer *trainer = NULL;
    ampc_tensors *gradients = NULL;
    PyObject *list = NULL;
    double loss = 0;
    Tensors given = {0};
    if (PyArg_ParseTuple(arguments, "O&Od", as_trainer, &trainer, &list, &loss) &&
        tensors_borrow(&given, list, false)) {
        Call call;
        call_begin(&call);
        call_end(&call, ampc_trainer_backward(trainer, given.items, given.count, loss, &gradients,
                                              &call.error));
    }
    tensors_release(&given);
    return describe_tensors(gradients);
}

FUNCTION(trainer_update) {
    ampc_trainer *trainer = NULL;
    const ampc_step *step = NULL;
    PyObject *list = NULL;
    Tensors given = {0};
    if (PyArg_ParseTuple(arguments, "O&O", as_trainer, &trainer, &list) &&
        tensors_borrow(&given, list, false)) {
        Call call;
        call_begin(&call);
        call_end(&call, ampc_trainer_update(trainer, given.items, given.count, &step, &call.error));
    }
    tensors_release(&given);
    return step && !PyErr_Occurred() ? describe_step(step) : NULL;
}

FUNCTION(trainer_set_weights) {
    ampc_trainer *trainer = NULL;
    PyObject *list = NULL;
    Tensors given = {0};
    if (PyArg_ParseTuple(arguments, "O&O", as_trainer, &trainer, &list) &&
        tensors_borrow(&given, list, false)) {
        Call call;
        call_begin(&call);
        call_end(&call, ampc_trainer_set_weights(trainer, given.items, given.count, &call.error));
    }
    tensors_release(&given);
    return wrap_nothing();
}

// ---- The loss scaler

static PyObject *describe_scaler(const ampc_scaler *scaler) {
    return Py_BuildValue("(dLO)", ampc_scaler_value(scaler),
                         (long long)ampc_scaler_good_steps(scaler),
                         ampc_scaler_overflowed(scaler) ? Py_True : Py_False);
}

FUNCTION(trainer_scaler) {
    ampc_trainer *trainer = NULL;
    if (!PyArg_ParseTuple(arguments, "O&", as_trainer, &trainer))
        return NULL;
    return describe_scaler(ampc_trainer_scaler(trainer));
}

FUNCTION(scaler_new) {
    ampc_options *options = NULL;
    if (!PyArg_ParseTuple(arguments, "O&", as_options, &options))
        return NULL;
    ampc_scaler *scaler = NULL;
    Call call;
    call_begin(&call);
    call_end(&call, ampc_scaler_new(options, &scaler, &call.error));
    return wrap_scaler(scaler);
}

FUNCTION(scaler_state) {
    ampc_scaler *scaler = NULL;
    return PyArg_ParseTuple(arguments, "O&", as_scaler, &scaler) ? describe_scaler(scaler) : NULL;
}

typedef ampc_status Scaling(const ampc_scaler *, const ampc_tensor *, size_t, ampc_tensors **,
                            ampc_error *);

static PyObject *apply(Scaling *scaling, PyObject *arguments) {
    ampc_scaler *scaler = NULL;
    ampc_tensors *result = NULL;
    PyObject *list = NULL;
    Tensors given = {0};
    if (PyArg_ParseTuple(arguments, "O&O", as_scaler, &scaler, &list) &&
        tensors_borrow(&given, list, false)) {
        Call call;
        call_begin(&call);
        call_end(&call, scaling(scaler, given.items, given.count, &result, &call.error));
    }
    tensors_release(&given);
    return describe_tensors(result);
}

FUNCTION(scaler_scale) {
    return apply(ampc_scaler_scale, arguments);
}

FUNCTION(scaler_unscale) {
    return apply(ampc_scaler_unscale, arguments);
}

FUNCTION(scaler_adjust) {
    ampc_scaler *scaler = NULL;
    int finite = 0;
    if (!PyArg_ParseTuple(arguments, "O&p", as_scaler, &scaler, &finite))
        return NULL;
    ampc_scaler_adjust(scaler, finite);
    return wrap_nothing();
}

PyMethodDef LOOP_METHODS[] = {
    METHOD(trainer_gradients), METHOD(trainer_forward),     METHOD(trainer_backward),
    METHOD(trainer_update),    METHOD(trainer_set_weights), METHOD(trainer_scaler),
    METHOD(scaler_new),        METHOD(scaler_state),        METHOD(scaler_scale),
    METHOD(scaler_unscale),    METHOD(scaler_adjust),       {0},
};
