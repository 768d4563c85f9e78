// ampc check: compare a mixed model with its original, and name the node that breaks it.
#include <ctype.h>
#include <string.h>

#include "cli.h"

static Label figure(double number, int digits, const char *unit) {
    return isnan(number) ? label("-") : label("%.*f%s", digits, number, unit);
}

static Label output_error(const json_t *output) {
    if (json_is_number(json_object_get(output, "error")))
        return error_label(json_object_get(output, "error"));
    if (integer_at(output, "non_finite_samples"))
        return (Label){"NaN or infinity"};
    return integer_at(output, "unequal_samples") ? (Label){"integers differ"}
                                                 : (Label){"shapes differ"};
}

// Numbered outputs that begin with one word, as a cache's do, are a family.
static Label family_of(const json_t *output) {
    const char *name = text_at(output, "name");
    if (!strpbrk(name, "0123456789"))
        return label("=%s", name);
    int length = 0;
    while (name[length] && !isalnum((unsigned char)name[length]))
        length++;
    while (isalpha((unsigned char)name[length]))
        length++;
    return label("*%.*s", length, name);
}

static Label family_label(const json_t *family, const json_t *worst) {
    const char *first = text_at(json_array_get(family, 0), "name");
    size_t shared = strcspn(first, "0123456789");
    for (size_t i = 1; i < json_array_size(family); i++)
        while (strncmp(first, text_at(json_array_get(family, i), "name"), shared) != 0)
            shared--;
    return label("%.*s* (worst of %s: %s)", (int)shared, first,
                 count_label((int64_t)json_array_size(family)).chars, text_at(worst, "name"));
}

// The output whose figure is the largest, or for a negative sign the least. Null is worse than any.
static const json_t *worst_at(const json_t *outputs, const char *key, int sign) {
    const json_t *worst = json_array_get(outputs, 0);
    for (size_t i = 1; i < json_array_size(outputs) && !isnan(real_at(worst, key)); i++)
        if (!(sign * real_at(json_array_get(outputs, i), key) <= sign * real_at(worst, key)))
            worst = json_array_get(outputs, i);
    return worst;
}

static double top1_of(const json_t *output) {
    return json_is_true(json_object_get(output, "class_scores")) ? real_at(output, "top1") : NAN;
}

// Adds the worst of each figure.
static void add_outputs(Table *table, const json_t *outputs) {
    const json_t *worst = worst_at(outputs, "error", 1);
    const json_t *largest = json_object_get(worst_at(outputs, "largest_error", 1), "largest_error");
    double top1 = NAN;
    for (size_t i = 0; i < json_array_size(outputs); i++)
        top1 = fmin(top1, top1_of(json_array_get(outputs, i)));
    TABLE_ROW(table,
              json_array_size(outputs) > 1 ? family_label(outputs, worst).chars
                                           : text_at(worst, "name"),
              output_error(worst).chars, json_is_number(largest) ? error_label(largest).chars : "-",
              figure(real_at(worst_at(outputs, "cosine", -1), "cosine"), 6, "").chars,
              figure(100 * top1, 1, "%").chars);
}

static void print_outputs(const json_t *outputs) {
    enum { SMALLEST_FOLDED = 8 };
    Table table = {"lrrr"};
    for (size_t i = 0; i < json_array_size(outputs); i++)
        if (!isnan(top1_of(json_array_get(outputs, i))))
            table.alignments = "lrrrr";
    TABLE_ROW(&table, "output", "relative error", "largest error", "cosine", "top-1");
    json_t *families = group_by(outputs, family_of);
    for (size_t i = 0; i < json_array_size(outputs); i++) {
        json_t *output = json_array_get(outputs, i), *alone = json_pack("[O]", output);
        const json_t *family = json_object_get(families, family_of(output).chars);
        if (json_array_size(family) < SMALLEST_FOLDED)
            add_outputs(&table, alone);
        else if (output == json_array_get(family, 0))
            add_outputs(&table, family);
        json_decref(alone);
    }
    json_decref(families);
    table_print(&table);
}

static void print_line(const char *before, const char *text) {
    print_text(stdout, before, text);
    putchar('\n');
}

static void print_search(const Arguments *arguments, const json_t *report) {
    const char *data = flag(arguments, "input"), *tolerance = flag(arguments, "tolerance");
    bool is_bf16 = strcmp(text_at(report, "dtype"), "bf16") == 0;
    puts("These flags of 'ampc convert' search for a conversion that passes, and save its plan:");
    print_text(stdout, "  --calibrate ", data ? shell_label(data).chars : "DATA");
    if (tolerance)
        print_text(stdout, " --tolerance ", shell_label(tolerance).chars);
    printf("%s --save-plan plan.json\n", is_bf16 ? " --dtype bf16" : "");
}

static void print_fix(const json_t *fix) {
    enum { LONGEST_FLAG = 800 }; // ten lines
    size_t count = json_array_size(json_object_get(fix, "nodes"));
    if (!count) {
        puts("\nNo --deny flag fixes it.");
    } else if (strlen(text_at(fix, "flag")) > LONGEST_FLAG) {
        printf("\n%s node%s must stay in fp32, too many to list. --json has the --deny flag.\n",
               count_label((int64_t)count).chars, count == 1 ? "" : "s");
    } else {
        printf("\nThis flag of 'ampc convert' keeps %s node%s in fp32, for an error of %s:\n",
               count_label((int64_t)count).chars, count == 1 ? "" : "s",
               error_label(json_object_get(fix, "error")).chars);
        print_line("  ", text_at(fix, "flag"));
    }
}

static void print_diagnosis(const Arguments *arguments, const json_t *report) {
    const json_t *fault = json_object_get(report, "fault");
    if (integer_at(report, "samples") > 1)
        print_line("\nThe worst sample is ", text_at(report, "worst_sample"));
    if (*text_at(report, "failure"))
        print_line("\nThe mixed model does not run to its end: ", text_at(report, "failure"));
    if (json_is_object(fault)) {
        print_line("\n", text_at(fault, "text"));
        printf("  error that it adds      %s\n  error in its inputs     %s\n",
               error_label(json_object_get(fault, "error_made")).chars,
               error_label(json_object_get(fault, "error_inherited")).chars);
    }
    if (flag(arguments, "quick"))
        puts("\nWithout --quick, check searches for a --deny flag that fixes it.");
    else
        print_fix(json_object_get(report, "mend"));
    print_search(arguments, report);
}

static void print_same_text(const json_t *generation) {
    int64_t tokens = integer_at(generation, "tokens"), same = integer_at(generation, "same_tokens");
    int64_t prompt = integer_at(generation, "prompt_tokens");
    if (tokens)
        printf("After a prompt of %s token%s, both write the same text for %s%s tokens.\n",
               count_label(prompt).chars, prompt == 1 ? "" : "s",
               same == tokens ? "all " : label("%s of ", count_label(same).chars).chars,
               count_label(tokens).chars);
}

static void print_check(const Arguments *arguments, const json_t *report, bool passed) {
    int64_t samples = integer_at(report, "samples");
    bool is_synthetic = json_is_true(json_object_get(report, "synthetic_inputs"));
    printf("%s: the error is %s, %s the tolerance of %g, on %s %ssample%s\n",
           passed ? "Passed" : "FAILED", error_label(json_object_get(report, "error")).chars,
           passed ? "within" : "over", real_at(report, "tolerance"), count_label(samples).chars,
           is_synthetic ? "synthetic " : "", samples == 1 ? "" : "s");
    if (integer_at(report, "set_aside"))
        printf("On %s of them an output has a slightly different length, and cannot be compared.\n",
               count_label(integer_at(report, "set_aside")).chars);
    if (json_is_number(json_object_get(report, "error_with_quantizer_steps")))
        printf(
            "That leaves out the elements that rounding tips over a quantiser's step. With them\n"
            "the outputs differ by %s, which is the quantiser's own coarseness.\n",
            error_label(json_object_get(report, "error_with_quantizer_steps")).chars);
    print_noise_floor(report);
    print_same_text(json_object_get(report, "generation"));
    if (is_synthetic)
        puts("Synthetic inputs say little about real ones, which may overflow: give --input DATA.");
    if (*text_at(report, "failure") == 0) {
        putchar('\n');
        print_outputs(json_object_get(report, "outputs"));
    }
    if (!passed)
        print_diagnosis(arguments, report);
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
        print_check(arguments, report, passed);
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
    .groups =
        GROUPS(GROUP(NULL, INPUT_FLAG(IS_OPTION), SHAPE_FLAG(0), TOLERANCE_FLAG,
                     {"quick", NULL, "give the verdict without searching for a flag that fixes it",
                      IS_OPTION | IS_SPELLED_OUT},
                     REPORT_FLAG)),
    .run = check,
    .takes_two_models = true,
};
