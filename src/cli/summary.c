// What `convert` tells people about its result.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "cli.h"

static void print_operators(json_t *operators) {
    enum { SHOWN = 4 };
    size_t shown = 0;
    const char *name = NULL;
    json_t *count = NULL;
    json_object_foreach(operators, name, count) {
        fputs(shown ? ", " : "", stdout);
        if (shown++ == SHOWN) {
            fputs("...", stdout);
            break;
        }
        print_text(stdout, "", name);
    }
}

static void print_reasons(const char *title, const json_t *reasons, bool with_example) {
    if (json_array_size(reasons))
        printf("%s\n", title);
    for (size_t i = 0; i < json_array_size(reasons); i++) {
        const json_t *reason = json_array_get(reasons, i);
        printf("  %6s  %s (", count_label(integer_at(reason, "count")).chars,
               text_at(reason, "text"));
        if (with_example) {
            print_text(stdout, integer_at(reason, "count") > 1 ? "first: " : "",
                       text_at(reason, "example"));
            print_text(stdout, *text_at(reason, "detail") ? ", for " : "",
                       text_at(reason, "detail"));
        } else {
            print_operators(json_object_get(reason, "operators"));
        }
        puts(")");
    }
}

static void print_error(const char *title, const json_t *part, bool is_made_up) {
    int64_t samples = integer_at(part, "samples");
    printf("  %-8s %s, the worst of %s sample%s", title,
           error_label(json_object_get(part, "error")).chars, count_label(samples).chars,
           samples == 1 ? "" : "s");
    if (integer_at(part, "set_aside"))
        printf(", but for %s %s", count_label(integer_at(part, "set_aside")).chars,
               is_made_up ? "on which the original is chaotic or meets a tie"
                          : "whose output has a slightly different length");
    putchar('\n');
}

void print_noise_floor(const json_t *accuracy) {
    printf("The noise floor is %s: a nudge in fp32's last bits moves the original that far.\n",
           error_label(json_object_get(accuracy, "noise_floor")).chars);
    if (json_is_true(json_object_get(accuracy, "chaotic")))
        puts("So the tolerance is out of reach: even another fp32 runtime may miss it.");
}

static void print_accuracy(const json_t *accuracy, bool is_made_up) {
    double tolerance = real_at(accuracy, "tolerance");
    printf("%s the tolerance of %g%s, with every half tensor rounded\n",
           real_at(accuracy, "error") <= tolerance ? "Within" : "OVER", tolerance,
           is_made_up ? " on made-up inputs" : "");
    print_error("error", accuracy, is_made_up);
    if (json_is_object(json_object_get(accuracy, "held_out")))
        print_error("held out", json_object_get(accuracy, "held_out"), false);
    int64_t nodes = integer_at(accuracy, "promoted_nodes");
    int64_t weights = integer_at(accuracy, "promoted_weights");
    if (nodes || weights)
        printf("  search   from %s, by moving %s node%s to fp32, and the weights of %s\n",
               error_label(json_object_get(accuracy, "error_before_search")).chars,
               count_label(nodes).chars, nodes == 1 ? "" : "s",
               weights ? count_label(weights).chars : "none");
    print_noise_floor(accuracy);
}

static void print_measurements(const json_t *summary) {
    const json_t *accuracy = json_object_get(summary, "accuracy");
    const json_t *probe = json_object_get(summary, "probe");
    if (json_is_object(accuracy)) {
        print_accuracy(accuracy, false);
    } else if (json_is_object(probe)) {
        print_accuracy(probe, true);
        if (real_at(probe, "error") <= real_at(probe, "tolerance") &&
            json_array_size(json_object_get(probe, "warnings")))
            puts("That leaves out the near ties, which do change the outputs: see the warning.");
        puts("Real inputs may differ: --calibrate DATA measures on yours, and fixes what misses.");
    } else {
        puts("Accuracy is unmeasured: --calibrate DATA measures it, and fixes what misses.");
    }
}

void print_out_of_range(const json_t *list, const char *dtype) {
    enum { SHOWN = 5 };
    if (json_array_size(list))
        printf("Out of %s's range\n", dtype);
    for (size_t i = 0; i < json_array_size(list) && i < SHOWN; i++) {
        const json_t *entry = json_array_get(list, i);
        double value = real_at(entry, "value"), became = real_at(entry, "became");
        int64_t others = integer_at(entry, "count") - 1;
        print_text(stdout, "  '", text_at(entry, "name"));
        printf("': %.3g%s ", value,
               others ? label(" and %s more", count_label(others).chars).chars : "");
        puts(became == value ? "stayed, in fp32"
             : isnan(became) ? "became infinite"
                             : label("became %g", became).chars);
    }
    if (json_array_size(list) > SHOWN)
        printf("  --json lists %zu more\n", json_array_size(list) - SHOWN);
}

// Of a model that was half already.
static void print_half_interface(const ampc_model *mixed, const char *dtype) {
    for (int is_output = 0; is_output < 2; is_output++) {
        const ampc_port *port = NULL;
        for (size_t i = 0; (port = (is_output ? ampc_model_output : ampc_model_input)(mixed, i));
             i++) {
            const char *own = ampc_dtype_name(port->dtype), *noun = is_output ? "output" : "input";
            if ((port->dtype == AMPC_FP16 || port->dtype == AMPC_BF16) && strcmp(own, dtype) != 0) {
                printf("The %s %ss keep their type: --half-%ss GLOB makes them %s.\n", own, noun,
                       noun, dtype);
                break;
            }
        }
    }
}

bool print_advice(const json_t *summary) {
    enum { MANY_CASTS = 10, SHARE = 4 };
    int64_t saved = integer_at(summary, "casts_for_portability");
    bool saves_many = saved >= MANY_CASTS && saved * SHARE >= integer_at(summary, "casts");
    if (saves_many)
        puts("Many of the casts guard softmaxes and norms. --target onnxruntime does without "
             "those.");
    return saves_many;
}

void print_conversion(const char *path, const ampc_model *mixed, const json_t *summary) {
    const json_t *nodes = json_object_get(summary, "nodes");
    const json_t *weights = json_object_get(summary, "weight_elements");
    const char *dtype = text_at(summary, "dtype");
    int64_t before = integer_at(summary, "size_before"), after = integer_at(summary, "size_after");
    int64_t half = integer_at(weights, "half"), floats = half + integer_at(weights, "fp32");
    print_text(stdout, "Wrote ", path);
    printf("\n  size     %s -> %s (%.3f of the original)\n", size_label((uint64_t)before).chars,
           size_label((uint64_t)after).chars, (double)after / (double)before);
    if (strcmp(dtype, "fp32") == 0) {
        puts(json_array_size(json_object_get(summary, "widened"))
                 ? "  widened  to fp32"
                 : "  widened  nothing, as the model has no half tensors");
        if (integer_at(nodes, "half"))
            printf("  nodes    %s must stay half\n", count_label(integer_at(nodes, "half")).chars);
        return;
    }
    if (floats) // rounded down, so that 100% means all
        printf("  weights  %.1f%% in %s\n", floor(1000.0 * (double)half / (double)floats) / 10,
               dtype);
    printf("  nodes    %s in %s, %s in fp32, %s on other types\n",
           count_label(integer_at(nodes, "half")).chars, dtype,
           count_label(integer_at(nodes, "fp32")).chars,
           count_label(integer_at(nodes, "other")).chars);
    printf("  casts    %s added\n", count_label(integer_at(summary, "casts")).chars);
    int64_t rescaled = integer_at(summary, "rescaled");
    if (rescaled)
        printf("  rescaled %s product%s by a power of two, to fit %s\n",
               count_label(rescaled).chars, rescaled == 1 ? "" : "s", dtype);
    if (integer_at(summary, "tied_elements"))
        printf("  tied     %s weights of an embedding that was stored twice\n",
               count_label(integer_at(summary, "tied_elements")).chars);
    if (integer_at(summary, "inlined_calls"))
        printf("  calls    %" PRId64 " of local functions inlined\n",
               integer_at(summary, "inlined_calls"));
    print_reasons("Kept in fp32", json_object_get(summary, "kept_in_fp32"), false);
    print_reasons("Protected in fp32", json_object_get(summary, "protected"), true);
    print_out_of_range(json_object_get(summary, "out_of_range"), dtype);
    print_measurements(summary);
    print_half_interface(mixed, dtype);
    print_advice(summary);
    puts("'ampc explain' gives each node's reason.");
}

// These may turn into infinities, so even --quiet hears of them.
static void warn_of_overrides(const json_t *overridden) {
    for (size_t i = 0; i < json_array_size(overridden); i++) {
        const json_t *reason = json_array_get(overridden, i);
        report_warning("half is forced against a protection, at '%s' and %" PRId64 " more: %s",
                       text_at(reason, "example"), integer_at(reason, "count") - 1,
                       text_at(reason, "text"));
    }
}

void warn_of_plan(const json_t *summary) {
    const json_t *idle = json_object_get(summary, "idle_rules");
    for (size_t i = 0; i < json_array_size(idle); i++)
        report_warning("%s", json_string_value(json_array_get(idle, i)));
    const json_t *warnings = json_object_get(json_object_get(summary, "probe"), "warnings");
    for (size_t i = 0; i < json_array_size(warnings); i++)
        report_warning("%s", text_at(json_array_get(warnings, i), "text"));
}

void warn_of_conversion(const json_t *summary) {
    warn_of_overrides(json_object_get(summary, "overridden"));
    warn_of_plan(summary);
}
