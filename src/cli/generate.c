// ampc generate: the tokens that a decoder writes after a prompt.
#include <inttypes.h>
#include <string.h>

#include "cli.h"

static void print_summary(const Arguments *arguments, const json_t *report) {
    const char *end = text_at(report, "end");
    size_t count = json_array_size(json_object_get(report, "ids"));
    fprintf(stderr, "Prompt: %s token%s, at %.1f a second\n",
            count_label(integer_at(report, "prompt_tokens")).chars,
            integer_at(report, "prompt_tokens") == 1 ? "" : "s",
            real_at(report, "prompt_tokens_per_second"));
    fprintf(stderr, "New:    %s token%s, %suntil %s\n", count_label((int64_t)count).chars,
            count == 1 ? "" : "s",
            count > 1 ? label("at %.1f a second, ", real_at(report, "tokens_per_second")).chars
                      : "",
            strcmp(end, "stop") == 0 ? "a stop token" : label("--%s", end).chars);
    if (flag(arguments, "record")) {
        print_text(stderr,
                   label("Recorded %" PRId64 " of %" PRId64 " calls in ",
                         integer_at(report, "recorded"), integer_at(report, "calls"))
                       .chars,
                   flag(arguments, "record"));
        fputc('\n', stderr);
    }
}

// Prints each id as it comes, so a failure loses none.
static ampc_status write_ids(ampc_generation *generation, bool prints, ampc_error *error) {
    ampc_status status = AMPC_OK;
    const char *separator = "";
    for (int64_t id = 0;
         !ferror(stdout) && !(status = ampc_generation_next(generation, &id, error)) && id >= 0;)
        if (prints) {
            printf("%s%" PRId64, separator, id);
            fflush(stdout);
            separator = ",";
        }
    if (*separator)
        putchar('\n');
    fflush(stdout);
    return status;
}

static int generate(const Arguments *arguments) {
    ampc_error error;
    ampc_session *session = NULL;
    ampc_generation *generation = NULL;
    char *text = NULL;
    json_t *report = NULL;
    bool is_json = flag(arguments, "json");
    if (!ampc_options_set(arguments->options, "last-position", "true", &error) &&
        !open_session(arguments, &session, &error) &&
        !ampc_generation_new(session, NULL, NULL, 0, arguments->options, &generation, &error) &&
        !write_ids(generation, !is_json, &error) &&
        !ampc_generation_report(generation, &text, &error))
        report = parse_report(text, &error);
    if (report && is_json)
        print_json(report);
    else if (report && !flag(arguments, "quiet") && !ferror(stdout))
        print_summary(arguments, report);
    int status = report ? EXIT_DONE : report_error(&error);
    json_decref(report);
    ampc_generation_free(generation);
    ampc_session_free(session);
    return status;
}

const Command GENERATE = {
    .name = "generate",
    .synopsis = "MODEL --ids 1,2,3 [--max-tokens N] [FLAGS]",
    .summary = "Generate token ids with a decoder, as it is or in mixed precision",
    .groups = GROUPS(
        GROUP(NULL, {"ids", "IDS", "the prompt's token ids, as in 1,2,3", IS_OPTION | IS_REQUIRED},
              {"max-tokens", "N", "the most tokens to make (default: 128)", IS_OPTION},
              {"stop", "IDS", "end after any of these tokens", IS_OPTION},
              {"prefill-chunk", "N", "read the prompt so many tokens at a time, in less memory",
               IS_OPTION},
              {"record", "FOLDER",
               "add the calls' inputs to this folder, for --calibrate and check", IS_OPTION},
              {"input", "DATA", "inputs that cannot be made from ids, such as an encoder's result",
               IS_OPTION},
              STRICT_FLAG, GUARD_FLAG),
        GROUP("Sampling, in place of taking the likeliest token",
              {"temperature", "X", "divide the logits by this (default: 1)", IS_OPTION},
              {"top-k", "N", "draw from so many of the likeliest tokens", IS_OPTION},
              {"top-p", "P", "draw from the likeliest tokens that have this probability together",
               IS_OPTION},
              {"seed", "N", "the seed for drawing (default: 0)", IS_OPTION}),
        GROUP("The state between calls",
              {"cache", "auto|fp32|fp16|bf16",
               "the key/value cache's type (default: attention's own)", IS_OPTION},
              {"max-length", "N", "the most tokens that the cache may hold", IS_OPTION},
              {"state", "IN=OUT",
               "feed these inputs from these outputs, as in 'h0=hn,c_in*=c_out*'", IS_OPTION}),
        &RUNNING_POLICY_FLAGS),
    .run = generate,
};
