#include <inttypes.h>
#include <math.h>

#include "cli.h"

static void print_names(const json_t *weights) {
    enum { SHOWN = 3 };
    size_t count = json_array_size(weights);
    for (size_t i = 0; i < count; i++) {
        if (i == SHOWN && count > SHOWN + 1) {
            fputs(", ...", stderr);
            i = count - 1;
        }
        print_text(stderr, i ? ", " : "", text_at(json_array_get(weights, i), "name"));
    }
}

void print_intent(const json_t *report) {
    const json_t *trained = json_object_get(report, "trained");
    const json_t *settings = json_object_get(report, "settings");
    size_t count = json_array_size(trained);
    clear_progress();
    fprintf(stderr, "Training %zu weight%s of %s elements (", count, count == 1 ? "" : "s",
            count_label(integer_at(report, "trained_elements")).chars);
    print_names(trained);
    fprintf(stderr, ") with %s, in %s", text_at(settings, "optimizer"),
            text_at(settings, "policy"));
    if (integer_at(report, "frozen_weights"))
        fprintf(stderr, "; %" PRId64 " frozen", integer_at(report, "frozen_weights"));
    fputc('\n', stderr);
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
