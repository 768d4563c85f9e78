// ampc check: compare a mixed model with its original, and name the node that breaks it.
#include "cli.h"

static Label figure(double number, int digits, const char *unit) {
    return isnan(number) ? label("-") : label("%.*f%s", digits, number, unit);
}

static Label output_error(const json_t *output) {
    if (json_is_number(json_object_get(output, "error")))
        return error_label(json_object_get(output, "error"));
    if (integer_at(output, "non_finite_samples"))
        return (Label){"NaN or infinity"};
    return integer_at(output, "unequal_samples") ? (Label){"other integers"}
                                                 : (Label){"another shape"};
}

static void print_outputs(const json_t *outputs) {
    Table table = {"lrrrr"};
    TABLE_ROW(&table, "output", "relative error", "largest error", "cosine", "top-1");
    for (size_t i = 0; i < json_array_size(outputs); i++) {
        const json_t *output = json_array_get(outputs, i);
        const json_t *largest = json_object_get(output, "largest_error");
        TABLE_ROW(&table, text_at(output, "name"), output_error(output).chars,
                  json_is_number(largest) ? error_label(largest).chars : "-",
                  figure(real_at(output, "cosine"), 6, "").chars,
                  figure(100 * real_at(output, "top1"), 1, "%").chars);
    }
    table_print(&table);
}

static void print_line(const char *before, const char *text) {
    print_text(stdout, before, text);
    putchar('\n');
}

static void print_fix(const json_t *fix) {
    enum { MOST_NODES = 200 };
    size_t count = json_array_size(json_object_get(fix, "nodes"));
    if (count > MOST_NODES) {
        printf("\nFixing it takes %zu nodes in fp32; --json has the --deny flag for them.\n",
               count);
    } else if (count) {
        printf("\nThis flag of 'ampc convert' fixes it, to an error of %s:\n",
               error_label(json_object_get(fix, "error")).chars);
        print_line("  ", text_at(fix, "flag"));
    }
    printf("%s'ampc convert --calibrate DATA' searches for a conversion that passes.\n",
           count ? "" : "\nNo --deny flag fixes it. ");
}

static void print_diagnosis(const json_t *report) {
    const json_t *fault = json_object_get(report, "fault");
    if (integer_at(report, "samples") > 1)
        print_line("\nThe worst sample is ", text_at(report, "worst_sample"));
    if (*text_at(report, "failure"))
        print_line("\nThe mixed model does not run to its end: ", text_at(report, "failure"));
    if (json_is_object(fault)) {
        print_line("\n", text_at(fault, "text"));
        printf("  error made there  %s\n  error inherited   %s\n",
               error_label(json_object_get(fault, "error_made")).chars,
               error_label(json_object_get(fault, "error_inherited")).chars);
    }
    print_fix(json_object_get(report, "mend"));
}

static void print_check(const json_t *report, bool passed) {
    int64_t samples = integer_at(report, "samples");
    bool is_synthetic = json_is_true(json_object_get(report, "synthetic_inputs"));
    printf("%s: the error is %s, %s the tolerance of %g, on %s %ssample%s\n",
           passed ? "Passed" : "FAILED", error_label(json_object_get(report, "error")).chars,
           passed ? "within" : "over", real_at(report, "tolerance"), count_label(samples).chars,
           is_synthetic ? "synthetic " : "", samples == 1 ? "" : "s");
    if (integer_at(report, "set_aside"))
        printf("On %s of them an output has a slightly different length, and cannot be compared.\n",
               count_label(integer_at(report, "set_aside")).chars);
    if (is_synthetic)
        puts("Synthetic inputs say little about real ones, which may overflow: give --input DATA.");
    if (*text_at(report, "failure") == 0) {
        putchar('\n');
        print_outputs(json_object_get(report, "outputs"));
    }
    if (!passed)
        print_diagnosis(report);
}

static int show(const Arguments *arguments, const ampc_check *result) {
    ampc_error error;
    char *text = NULL;
    const char *page = flag(arguments, "report");
    if ((page && ampc_check_save_page(result, page, &error)) ||
        ampc_check_report(result, &text, &error))
        return report_error(&error);
    clear_progress();
    bool passed = ampc_check_passed(result);
    json_t *report = json_loads(text, 0, NULL);
    if (flag(arguments, "json"))
        fputs(text, stdout);
    else if (report && !(passed && flag(arguments, "quiet")))
        print_check(report, passed);
    json_decref(report);
    ampc_text_free(text);
    return passed ? EXIT_DONE : EXIT_INACCURATE;
}

static int check(const Arguments *arguments) {
    ampc_error error;
    ampc_model *original = NULL, *mixed = NULL;
    ampc_check *result = NULL;
    bool has_failed = ampc_model_load(arguments->model_path, &original, &error) ||
                      ampc_model_load(arguments->second_path, &mixed, &error) ||
                      check_paths(arguments, original, &error) ||
                      check_paths(arguments, mixed, &error) ||
                      ampc_check_new(original, mixed, arguments->options, &result, &error);
    int status = has_failed ? report_error(&error) : show(arguments, result);
    ampc_check_free(result);
    ampc_model_free(mixed);
    ampc_model_free(original);
    return status;
}

const Command CHECK = {
    .name = "check",
    .synopsis = "ORIGINAL MIXED [--input DATA] [FLAGS]",
    .summary = "Compare a mixed model with its original, and name the node that breaks it",
    .groups = GROUPS(
        GROUP(NULL, INPUT_FLAG(IS_OPTION), TOLERANCE_FLAG,
              {"shape", "SIZES", "of synthetic inputs: batch=4,image=1x3x224x224", IS_OPTION},
              REPORT_FLAG)),
    .run = check,
    .takes_two_models = true,
};
