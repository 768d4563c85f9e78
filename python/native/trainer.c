// train.h.
#include "native.h"

PyObject *describe_step(const ampc_step *step) {
    return Py_BuildValue("(LLddddiydd)", (long long)step->step, (long long)step->steps, step->loss,
                         step->scale, step->learning_rate, step->gradient_norm, step->skipped,
                         step->overflow, step->validation_loss, step->validation_accuracy);
}

FUNCTION(trainer_new) {
    ampc_model *model = NULL;
    ampc_options *options = NULL;
    if (!PyArg_ParseTuple(arguments, "O&O&", as_model, &model, as_options, &options))
        return NULL;
    ampc_trainer *trainer = NULL;
    Call call;
    call_begin(&call);
    call_end(&call, ampc_trainer_new(model, options, &trainer, &call.error));
    return wrap_trainer(trainer);
}

FUNCTION(dataset_open) {
    ampc_trainer *trainer = NULL;
    const char *path = NULL;
    if (!PyArg_ParseTuple(arguments, "O&y", as_trainer, &trainer, &path))
        return NULL;
    ampc_dataset *dataset = NULL;
    Call call;
    call_begin(&call);
    call_end(&call, ampc_dataset_open(path, trainer, &dataset, &call.error));
    return wrap_dataset(dataset);
}

// The arrays must outlive the dataset.
FUNCTION(dataset_new) {
    ampc_trainer *trainer = NULL;
    ampc_dataset *dataset = NULL;
    PyObject *list = NULL;
    Tensors rows = {0};
    if (PyArg_ParseTuple(arguments, "O&O", as_trainer, &trainer, &list) &&
        tensors_borrow(&rows, list, false)) {
        Call call;
        call_begin(&call);
        call_end(&call, ampc_dataset_new(rows.items, rows.count, trainer, &dataset, &call.error));
    }
    tensors_release(&rows);
    return wrap_dataset(dataset);
}

FUNCTION(trainer_fit) {
    ampc_trainer *trainer = NULL;
    ampc_dataset *data = NULL, *validation = NULL;
    if (!PyArg_ParseTuple(arguments, "O&O&O&", as_trainer, &trainer, as_dataset, &data, as_dataset,
                          &validation))
        return NULL;
    Call call;
    call_begin(&call);
    call_end(&call, ampc_trainer_fit(trainer, data, validation, &call.error));
    return wrap_nothing();
}

FUNCTION(trainer_epoch) {
    ampc_trainer *trainer = NULL;
    ampc_dataset *data = NULL;
    if (!PyArg_ParseTuple(arguments, "O&O&", as_trainer, &trainer, as_dataset, &data))
        return NULL;
    double loss = 0;
    Call call;
    call_begin(&call);
    call_end(&call, ampc_trainer_epoch(trainer, data, &loss, &call.error));
    return PyErr_Occurred() ? NULL : PyFloat_FromDouble(loss);
}

FUNCTION(trainer_step) {
    ampc_trainer *trainer = NULL;
    const ampc_step *step = NULL;
    PyObject *list = NULL;
    Tensors batch = {0};
    if (PyArg_ParseTuple(arguments, "O&O", as_trainer, &trainer, &list) &&
        tensors_borrow(&batch, list, false)) {
        Call call;
        call_begin(&call);
        call_end(&call, ampc_trainer_step(trainer, batch.items, batch.count, &step, &call.error));
    }
    tensors_release(&batch);
    return step && !PyErr_Occurred() ? describe_step(step) : NULL;
}

FUNCTION(trainer_evaluate) {
    ampc_trainer *trainer = NULL;
    ampc_dataset *data = NULL;
    if (!PyArg_ParseTuple(arguments, "O&O&", as_trainer, &trainer, as_dataset, &data))
        return NULL;
    double loss = 0, accuracy = 0;
    Call call;
    call_begin(&call);
    call_end(&call, ampc_trainer_evaluate(trainer, data, &loss, &accuracy, &call.error));
    return PyErr_Occurred() ? NULL : Py_BuildValue("(dd)", loss, accuracy);
}

FUNCTION(trainer_set_learning_rate) {
    ampc_trainer *trainer = NULL;
    double rate = 0;
    if (!PyArg_ParseTuple(arguments, "O&d", as_trainer, &trainer, &rate))
        return NULL;
    Call call;
    call_begin(&call);
    call_end(&call, ampc_trainer_set_learning_rate(trainer, rate, &call.error));
    return wrap_nothing();
}

FUNCTION(trainer_weights) {
    ampc_trainer *trainer = NULL;
    if (!PyArg_ParseTuple(arguments, "O&", as_trainer, &trainer))
        return NULL;
    ampc_tensors *weights = NULL;
    Call call;
    call_begin(&call);
    call_end(&call, ampc_trainer_weights(trainer, &weights, &call.error));
    return describe_tensors(weights);
}

FUNCTION(trainer_model) {
    ampc_trainer *trainer = NULL;
    if (!PyArg_ParseTuple(arguments, "O&", as_trainer, &trainer))
        return NULL;
    ampc_model *model = NULL;
    Call call;
    call_begin(&call);
    call_end(&call, ampc_trainer_model(trainer, &model, &call.error));
    return wrap_model(model);
}

FUNCTION(trainer_report) {
    ampc_trainer *trainer = NULL;
    if (!PyArg_ParseTuple(arguments, "O&", as_trainer, &trainer))
        return NULL;
    char *text = NULL;
    Call call;
    call_begin(&call);
    call_end(&call, ampc_trainer_report(trainer, &text, &call.error));
    return wrap_text(text);
}

FUNCTION(trainer_save) {
    ampc_trainer *trainer = NULL;
    const char *path = NULL;
    if (!PyArg_ParseTuple(arguments, "O&y", as_trainer, &trainer, &path))
        return NULL;
    Call call;
    call_begin(&call);
    call_end(&call, ampc_trainer_save(trainer, path, &call.error));
    return wrap_nothing();
}

FUNCTION(trainer_save_adapters) {
    ampc_trainer *trainer = NULL;
    const char *path = NULL;
    if (!PyArg_ParseTuple(arguments, "O&y", as_trainer, &trainer, &path))
        return NULL;
    Call call;
    call_begin(&call);
    call_end(&call, ampc_trainer_save_adapters(trainer, path, &call.error));
    return wrap_nothing();
}

FUNCTION(trainer_save_page) {
    ampc_trainer *trainer = NULL;
    const char *path = NULL;
    if (!PyArg_ParseTuple(arguments, "O&y", as_trainer, &trainer, &path))
        return NULL;
    Call call;
    call_begin(&call);
    call_end(&call, ampc_trainer_save_page(trainer, path, &call.error));
    return wrap_nothing();
}

PyMethodDef TRAINER_METHODS[] = {
    METHOD(trainer_new),
    METHOD(dataset_open),
    METHOD(dataset_new),
    METHOD(trainer_fit),
    METHOD(trainer_epoch),
    METHOD(trainer_step),
    METHOD(trainer_evaluate),
    METHOD(trainer_set_learning_rate),
    METHOD(trainer_weights),
    METHOD(trainer_model),
    METHOD(trainer_report),
    METHOD(trainer_save),
    METHOD(trainer_save_adapters),
    METHOD(trainer_save_page),
    {0},
};
