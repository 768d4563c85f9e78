// fail_allocations convert|run|train MODEL DATA: does that work again and again, and each time lets
// a later allocation of ampc's or Jansson's fail. The call must say so, succeed when it is tried
// again, give the usual results and leak nothing. Prints the number of allocations. The work "loop"
// is done twice: as it is, and with every call failing at each of its allocations in turn.
#include <ampc/ampc.h>
#include <dirent.h>
#include <jansson.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static atomic_long allocations, live;
static long doomed;
static uint64_t digest;
static ampc_error error;

// The linker's --wrap gives these names.
// NOLINTBEGIN(bugprone-reserved-identifier)
void *__real_malloc(size_t size), __real_free(void *block);
void *__wrap_malloc(size_t size), *__wrap_calloc(size_t count, size_t size);
char *__wrap_strdup(const char *text);
void __wrap_free(void *block);

void *__wrap_malloc(size_t size) {
    if (++allocations == doomed)
        return NULL;
    live++;
    return __real_malloc(size);
}

void *__wrap_calloc(size_t count, size_t size) {
    void *block = __wrap_malloc(count * size);
    return block ? memset(block, 0, count * size) : NULL;
}

char *__wrap_strdup(const char *text) {
    char *copy = __wrap_malloc(strlen(text) + 1);
    return copy ? memcpy(copy, text, strlen(text) + 1) : NULL;
}

void __wrap_free(void *block) {
    live -= block != NULL;
    __real_free(block);
}
// NOLINTEND(bugprone-reserved-identifier)

static void require(bool condition, const char *what) {
    if (condition)
        return;
    fprintf(stderr, "with allocation %ld failing: %s (%s)\n", doomed, what, error.message);
    abort();
}

static bool ran_out(ampc_status status) {
    require(status == AMPC_OK || (status == AMPC_NO_MEMORY && allocations >= doomed),
            "a wrong status");
    return status == AMPC_NO_MEMORY;
}
#define CALL(function, ...)                                                                        \
    require(!ran_out(function(__VA_ARGS__, &error)) || !ran_out(function(__VA_ARGS__, &error)),    \
            #function " failed twice")

static void add_to_digest(const void *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        digest = digest * 31 + ((const unsigned char *)bytes)[i];
}

static void add_and_free(ampc_tensors *floats) {
    for (size_t i = 0; i < ampc_tensors_count(floats); i++) {
        const ampc_tensor *tensor = &ampc_tensors_items(floats)[i];
        size_t size = sizeof(float);
        for (size_t axis = 0; axis < tensor->rank; axis++)
            size *= (size_t)tensor->dims[axis];
        add_to_digest(tensor->data, size);
    }
    ampc_tensors_free(floats);
}

static void convert(const ampc_model *model, ampc_options *options) {
    ampc_model *mixed = NULL;
    char *plan = NULL;
    uint64_t size = 0;
    CALL(ampc_options_set, options, "external-data", "mixed.data");
    CALL(ampc_model_convert, model, options, &mixed);
    CALL(ampc_model_report, mixed, AMPC_REPORT_PLAN, &plan);
    CALL(ampc_model_save, mixed, "mixed.onnx", options, &size);
    add_to_digest(plan, strlen(plan));
    add_to_digest(&size, sizeof size);
    ampc_text_free(plan);
    ampc_model_free(mixed);
}

static void run(const ampc_model *model, const ampc_options *options, const char *data) {
    ampc_session *session = NULL;
    ampc_samples *samples = NULL;
    ampc_tensors *inputs = NULL, *outputs = NULL;
    CALL(ampc_session_new, model, options, &session);
    CALL(ampc_samples_open, data, session, &samples);
    CALL(ampc_samples_read, samples, 0, session, &inputs);
    CALL(ampc_session_run, session, ampc_tensors_items(inputs), ampc_tensors_count(inputs),
         &outputs);
    CALL(ampc_session_save_outputs, session, outputs, "outputs.npz");
    add_and_free(outputs);
    ampc_tensors_free(inputs);
    ampc_samples_free(samples);
    ampc_session_free(session);
}

static void generate(const ampc_model *model, ampc_options *options) {
    ampc_session *session = NULL;
    ampc_state *state = NULL;
    ampc_generation *generation = NULL;
    ampc_tensors *cache = NULL;
    CALL(ampc_options_set, options, "last-position", "true");
    CALL(ampc_options_set, options, "top-k", "9");
    CALL(ampc_session_new, model, options, &session);
    CALL(ampc_state_new, session, options, &state);
    CALL(ampc_generation_new, session, state, (int64_t[]){3, 1}, 2, options, &generation);
    ampc_session_free(session);
    for (int64_t i = 0, id = 0; i < 2; i++) {
        CALL(ampc_generation_next, generation, &id);
        add_to_digest(&id, sizeof id);
    }
    CALL(ampc_state_truncate, state, 2);
    CALL(ampc_state_read, state, &cache);
    ampc_tensors_free(cache); // a step that is tried again may round them otherwise
    ampc_state_free(state);
    ampc_generation_free(generation);
}

static void train(const ampc_model *model, ampc_options *options, const char *data) {
    ampc_trainer *trainer = NULL;
    ampc_dataset *dataset = NULL;
    ampc_tensors *weights = NULL;
    CALL(ampc_options_set, options, "loss", "mse");
    CALL(ampc_options_set, options, "initial-scale", "8");
    CALL(ampc_options_set, options, "steps", "1");
    CALL(ampc_trainer_new, model, options, &trainer);
    CALL(ampc_dataset_open, data, trainer, &dataset);
    CALL(ampc_trainer_fit, trainer, dataset, NULL);
    CALL(ampc_trainer_save, trainer, "checkpoint");
    CALL(ampc_trainer_weights, trainer, &weights);
    add_and_free(weights);
    ampc_dataset_free(dataset);
    ampc_trainer_free(trainer);
}

static bool is_harsh;
static long failures;

static void add_file(const char *path) {
    FILE *file = fopen(path, "rb");
    require(file != NULL, "a file is missing");
    for (int byte; (byte = getc(file)) != EOF;)
        add_to_digest(&byte, sizeof byte);
    fclose(file);
}

// The first try fails at its first allocation, the second at its second, until one succeeds.
#define PERSIST(function, ...)                                                                     \
    for (long tries = 1;                                                                           \
         doomed = is_harsh ? allocations + tries : 0, ran_out(function(__VA_ARGS__, &error));      \
         tries++)                                                                                  \
    failures++

static int count_step(void *user, const ampc_step *step) {
    (void)user;
    add_to_digest(&step->step, sizeof step->step);
    return 0;
}

// The checkpoint holds all the state, and the history.
static void loop(const ampc_model *model, ampc_options *options, const char *data) {
    static const char *const SETTINGS[][2] = {
        {"loss", "mse"},     {"steps", "9"}, {"initial-scale", "1e6"}, {"scale-factor", "1000"},
        {"batch-size", "1"}, {"log", "log"}, {"keep-best", "true"},    {"checkpoint", "checkpoint"},
        {"lr", "1"}};
    for (size_t i = 0; i < sizeof SETTINGS / sizeof *SETTINGS; i++)
        CALL(ampc_options_set, options, SETTINGS[i][0], SETTINGS[i][1]);
    ampc_options_on_step(options, count_step, NULL);
    ampc_trainer *trainer = NULL;
    ampc_dataset *dataset = NULL;
    CALL(ampc_trainer_new, model, options, &trainer);
    CALL(ampc_dataset_open, data, trainer, &dataset);
    float numbers[32];
    for (int i = 0; i < 32; i++)
        numbers[i] = (float)(i * i % 7) - 3;
    const ampc_tensor batch[] = {{"x", AMPC_FP32, 4, (int64_t[]){1, 2, 4, 4}, numbers},
                                 {"target", AMPC_FP32, 2, (int64_t[]){1, 16}, numbers}};
    for (int i = 0; i < 2; i++) {
        ampc_tensors *gradients = NULL, *outputs = NULL;
        PERSIST(ampc_trainer_gradients, trainer, batch, 2, NULL, &gradients, i ? &outputs : NULL);
        PERSIST(ampc_trainer_update, trainer, ampc_tensors_items(gradients),
                ampc_tensors_count(gradients), NULL);
        PERSIST(ampc_trainer_step, trainer, batch, 2, NULL);
        add_and_free(gradients);
        add_and_free(outputs);
    }
    PERSIST(ampc_trainer_fit, trainer, dataset, dataset);
    doomed = 0;
    add_file("checkpoint");
    add_file("log");
    ampc_dataset_free(dataset);
    ampc_trainer_free(trainer);
}

static int count_entries(const char *path) {
    DIR *folder = opendir(path);
    int count = 0;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static uint64_t work(char **words) {
    allocations = 0;
    digest = 0;
    ampc_options *options = NULL;
    ampc_model *model = NULL;
    CALL(ampc_options_new, &options);
    CALL(ampc_options_set, options, "dtype", "fp16");
    CALL(ampc_options_set, options, "threads", "1");
    CALL(ampc_model_load, words[1], &model);
    if (strcmp(words[0], "convert") == 0)
        convert(model, options);
    else if (strcmp(words[0], "run") == 0)
        run(model, options, words[2]);
    else if (strcmp(words[0], "generate") == 0)
        generate(model, options);
    else if (strcmp(words[0], "loop") == 0)
        loop(model, options, words[2]);
    else
        train(model, options, words[2]);
    ampc_model_free(model);
    ampc_options_free(options);
    return digest;
}

int main(int argc, char **argv) {
    require(argc == 4, "wrong arguments");
    json_set_alloc_funcs(__wrap_malloc, __wrap_free);
    uint64_t usual = work(argv + 1);
    if (strcmp(argv[1], "loop") == 0) {
        is_harsh = true;
        require(remove("log") == 0 && remove("checkpoint") == 0, "a file is missing");
        require(work(argv + 1) == usual, "the results differ");
        require(live == 0, "memory leaked");
        printf("%ld\n", failures);
        return 0;
    }
    long count = allocations;
    int descriptors = count_entries("/proc/self/fd"), files = count_entries(".");
    for (doomed = 1; doomed <= count; doomed++) {
        require(work(argv + 1) == usual, "the results differ");
        require(live == 0, "memory leaked");
    }
    require(count_entries("/proc/self/fd") == descriptors, "a descriptor leaked");
    require(count_entries(".") == files, "a file was left behind");
    printf("%ld\n", count);
    return 0;
}
