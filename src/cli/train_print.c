#include <inttypes.h>
#include <math.h>

#include "cli.h"

static Label count_or_blank(const json_t *row, const char *key) {
    return integer_at(row, key) ? count_label(integer_at(row, key)) : (Label){""};
}

void print_intent(const json_t *report) {
    const json_t *settings = json_object_get(report, "settings");
    const json_t *modules = json_object_get(report, "modules");
    size_t count = json_array_size(json_object_get(report, "trained"));
    clear_progress();
    fprintf(stderr, "Training %zu weight%s of %s elements with %s, in %s", count,
            count == 1 ? "" : "s", count_label(integer_at(report, "trained_elements")).chars,
            text_at(settings, "optimizer"), text_at(settings, "policy"));
    if (integer_at(report, "frozen_weights"))
        fprintf(stderr, "; %" PRId64 " frozen", integer_at(report, "frozen_weights"));
    fputc('\n', stderr);
    Table table = {"lrrl"};
    TABLE_ROW(&table, "Module", "Trained", "Frozen", "Why");
    for (size_t i = 0; i < json_array_size(modules); i++) {
        const json_t *row = json_array_get(modules, i);
        TABLE_ROW(&table, text_at(row, "name"), count_or_blank(row, "trained_elements").chars,
                  count_or_blank(row, "frozen_elements").chars, text_at(row, "reason"));
    }
    table_print_to(stderr, &table);
    print_text(stderr, "The loss reads the output '", text_at(report, "loss_output"));
    fputs("'\n", stderr);
}

static Label accuracy_label(double accuracy) {
    return isnan(accuracy) ? (Label){""} : label(", accuracy %.2f%%", 100 * accuracy);
}

void print_step(const ampc_step *step) {
    char text[sizeof(ampc_error)];
    if (step->skipped) {
        snprintf(text, sizeof text, "step %" PRId64 " is skipped at scale %.10g: %s", step->step,
                 step->scale, step->overflow ? step->overflow : "the gradients are not finite");
        report_note(text);
    }
    if (!isnan(step->validation_loss)) {
        clear_progress();
        fprintf(stderr, "step %" PRId64 ": validation loss %.5g%s\n", step->step,
                step->validation_loss, accuracy_label(step->validation_accuracy).chars);
    }
    snprintf(text, sizeof text, "%" PRId64 "/%" PRId64 " loss %.4g scale %.10g", step->step,
             step->steps, step->loss, step->scale);
    report_progress(text, (uint64_t)step->step, (uint64_t)step->steps);
}

void print_outcome(const char *path, const json_t *report) {
    if (json_object_get(report, "profile"))
        print_profile(json_object_get(report, "profile"));
    print_text(stdout, "Wrote ", path);
    printf("\n  steps       %s over %.4g epochs, %s skipped\n",
           count_label(integer_at(report, "steps")).chars, real_at(report, "epochs"),
           count_label(integer_at(report, "skipped")).chars);
    printf("  loss        %.5g in the last step\n", real_at(report, "loss"));
    printf("  scale       %.10g\n", real_at(report, "scale"));
    if (!isnan(real_at(report, "validation_loss")))
        printf("  validation  loss %.5g%s\n", real_at(report, "validation_loss"),
               accuracy_label(real_at(report, "validation_accuracy")).chars);
    if (integer_at(report, "best_step"))
        printf("  weights     those after step %s, which validated best\n",
               count_label(integer_at(report, "best_step")).chars);
    if (isnan(real_at(report, "seconds_per_step")))
        return;
    printf("  time        %.2f ms a step\n", 1e3 * real_at(report, "seconds_per_step"));
    if (integer_at(report, "ranks") > 1)
        printf("  ranks       %" PRId64 ", which sum %s in %.2f ms a step\n",
               integer_at(report, "ranks"),
               size_label((uint64_t)real_at(report, "reduced_bytes_per_step")).chars,
               1e3 * real_at(report, "reduce_seconds_per_step"));
}
