#include "fuzz.h"

#include <fcntl.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/budget.h"
#include "base/error.h"

static _Noreturn void found(const char *finding, const char *detail) {
    fprintf(stderr, "finding: %s: %s\n", finding, detail);
    abort();
}

void within_budget(void (*work)(const uint8_t *, size_t), const uint8_t *data, size_t size) {
    Trap trap;
    if (setjmp(*trap_arm(&trap)))
        found("a failure escaped from a public function", trap.failure.message);
    Budget budget;
    budget_open(&budget, (Allowance){.seconds = 0.25, .memory = 4 << 20}, NULL, (Poll){0});
    work(data, size);
    trap_disarm(&trap);
}

const char *input_file(const uint8_t *data, size_t size) {
    // Truncating to nothing first would make ext4 write each version to the disk.
    int file = open("input.pb", O_WRONLY | O_CREAT, 0666);
    if (write(file, data, size) != (ssize_t)size || ftruncate(file, (off_t)size) || close(file))
        found("cannot write", "input.pb");
    return "input.pb";
}

bool accepted(ampc_status status, const ampc_error *error) {
    if (status == AMPC_OK)
        return true;
    if (status == AMPC_INTERNAL)
        found("an internal error", error->message);
    json_t *text = json_string(error->message);
    if (!text || strpbrk(error->message, "\n\r\033"))
        found("a message is not one line of text", error->message);
    json_decref(text);
    return false;
}

void must(ampc_status status, const ampc_error *error) {
    if (status != AMPC_OK && status != AMPC_TIMEOUT && status != AMPC_NO_MEMORY)
        found("a call that had to succeed failed", error->message);
}

ampc_options *options_with(const char *const *settings) {
    ampc_error error;
    ampc_options *options = NULL;
    must(ampc_options_new(&options, &error), &error);
    must(ampc_options_set(options, "threads", "1", &error), &error);
    must(ampc_options_set(options, "no-probe", "true", &error),
         &error); // or most time would go there
    for (; settings && *settings; settings += 2)
        must(ampc_options_set(options, settings[0], settings[1], &error), &error);
    return options;
}

const ampc_model *fixed_model(void) {
    static ampc_model *model;
    ampc_error error;
    if (!model)
        must(ampc_model_load("model.onnx", &model, &error), &error);
    return model;
}

static void check_report(const ampc_model *model, ampc_report report) {
    ampc_error error;
    char *text = NULL;
    if (!accepted(ampc_model_report(model, report, &text, &error), &error))
        return;
    if (report != AMPC_REPORT_IR) {
        json_error_t fault;
        json_t *json = json_loads(text, JSON_ALLOW_NUL, &fault);
        if (!json)
            found("a report is not JSON", fault.text);
        json_decref(json);
    }
    ampc_text_free(text);
}

void try_conversion(const ampc_model *model, const ampc_options *options) {
    ampc_error error;
    ampc_model *mixed = NULL, *saved = NULL;
    if (!accepted(ampc_model_convert(model, options, &mixed, &error), &error))
        return;
    for (ampc_report report = AMPC_REPORT_CONTENTS; report <= AMPC_REPORT_METADATA; report++)
        check_report(mixed, report);
    if (accepted(ampc_model_save(mixed, "mixed.onnx", options, NULL, &error), &error))
        must(ampc_model_load("mixed.onnx", &saved, &error), &error);
    unlink("mixed.onnx");
    ampc_model_free(saved);
    ampc_model_free(mixed);
}
