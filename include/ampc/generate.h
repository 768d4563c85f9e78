/* Keeping a model's state between its calls, and generating tokens with a decoder.
 *
 * These options concern a session:
 *   "last-position"  "true" leaves only the last position in a decoder's logits, and spares the
 *                    work for the others.
 * A state:
 *   "state"        Inputs and the outputs that they are fed from, as "h0=hn,cache_in*=cache_out*".
 *                  These add up. Names that differ as "past" and "present" do are paired anyway.
 *   "cache"        The type of a key/value cache: "auto" for the one that the model's attention
 *                  multiplies it in, or "fp32", "fp16" or "bf16".
 *   "max-length"   The most tokens that the state may hold.
 * A generation:
 *   "max-tokens"   The most that it makes; 128 by default.
 *   "stop"         Ids that end it, as "2,13". These add up.
 *   "temperature", "top-k", "top-p"   Any of these makes it sample, from "seed". It is greedy
 *                  without them, and at a temperature of 0.
 *   "ids"          The prompt as "1,2,3", where the call gives none.
 *   "input"        DATA for the inputs that it cannot make, such as an encoder's result. A sample
 *                  of ampc_options_add_sample serves too.
 *   "prefill-chunk"   The most tokens of the prompt in one call.
 *   "record"       A folder to which it adds the inputs of its calls, as samples. */
#ifndef AMPC_GENERATE_H
#define AMPC_GENERATE_H

#include <ampc/runtime.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What one conversation or stream carries from call to call. Any number of states may run on one
 * session at once. */
typedef struct ampc_state ampc_state;

/* Fails if it finds nothing to keep. Free it with ampc_state_free. Thread-safe. */
AMPC_API ampc_status ampc_state_new(ampc_session *session, const ampc_options *options,
                                    ampc_state **state, ampc_error *error);
AMPC_API void ampc_state_free(ampc_state *state);

/* As ampc_session_run, but the state feeds its inputs and keeps its outputs, so `outputs` has only
 * the others. It starts as empty caches and zeros. One of its inputs that is given takes the place
 * of what it holds. A failed run leaves it as it was. The options are as for ampc_session_run_with.
 * Exclusive. */
AMPC_API ampc_status ampc_state_run(ampc_state *state, const ampc_tensor *inputs,
                                    size_t input_count, const ampc_options *options,
                                    ampc_tensors **outputs, ampc_error *error);

/* The tokens in its caches; 0 if it has none that grows. Exclusive. */
AMPC_API size_t ampc_state_length(const ampc_state *state);
/* Cuts the caches back to their first tokens. A length of 0 resets any state, and frees its memory.
 * Exclusive. */
AMPC_API ampc_status ampc_state_truncate(ampc_state *state, size_t length, ampc_error *error);
/* Copies of what it holds, as the inputs of a plain run; none before its first run. Free them with
 * ampc_tensors_free. Exclusive. */
AMPC_API ampc_status ampc_state_read(const ampc_state *state, ampc_tensors **tensors,
                                     ampc_error *error);

/* The tokens that a decoder writes after a prompt, one at a time. */
typedef struct ampc_generation ampc_generation;

/* With a null state it has one of its own. A state remembers the ids that generations gave it, so
 * give the whole conversation as the prompt, and only what is new is computed. It keeps the
 * options' threads, guard, limits and callbacks for each of its steps. Free it with
 * ampc_generation_free. Thread-safe. */
AMPC_API ampc_status ampc_generation_new(ampc_session *session, ampc_state *state,
                                         const int64_t *ids, size_t id_count,
                                         const ampc_options *options, ampc_generation **generation,
                                         ampc_error *error);
AMPC_API void ampc_generation_free(ampc_generation *generation);

/* Makes the next token. A stop token is the last, and after the last `id` is -1. A failed step may
 * be tried again. Exclusive, of its state too. */
AMPC_API ampc_status ampc_generation_next(ampc_generation *generation, int64_t *id,
                                          ampc_error *error);
/* JSON: the new ids so far, why it ended, and its speed. Free the text with ampc_text_free.
 * Exclusive. */
AMPC_API ampc_status ampc_generation_report(const ampc_generation *generation, char **text,
                                            ampc_error *error);

#ifdef __cplusplus
}
#endif

#endif
