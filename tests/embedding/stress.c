// stress MODEL STRICT THREADS CALLS: many threads call one session with varying shapes, and must
// get the bits that a session of one thread got. The model takes "ids", int64 [batch, length] below
// 100. Prints resident memory as JSON. A plain program, since Criterion crashes under
// ThreadSanitizer.
#include <ampc/ampc.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// More shapes than a session keeps plans for, so plans are dropped while others follow them.
enum { BATCHES = 4, LENGTHS = 12, SHAPES = BATCHES * LENGTHS, COMMON_SHAPES = 10 };
enum { MAX_THREADS = 64, BUFFER_SIZE = 1 << 20 };

typedef struct {
    int64_t dims[2], ids[SHAPES];
    ampc_tensors *expected;
} Case;

typedef struct {
    ampc_session *session;
    const Case *cases;
    pthread_barrier_t *halfway;
    long calls, halfway_memory;
    unsigned seed;
} Worker;

static void require(bool holds, const char *complaint) {
    if (!holds) {
        fprintf(stderr, "stress: %s\n", complaint);
        _exit(1);
    }
}

static long resident_bytes(void) {
    long pages = 0;
    FILE *file = fopen("/proc/self/statm", "r");
    require(file && fscanf(file, "%*d %ld", &pages) == 1, "cannot read the resident size");
    fclose(file);
    return pages * sysconf(_SC_PAGESIZE);
}

static ampc_session *open_session(const char *path, const char *strict) {
    ampc_error error;
    ampc_options *options = NULL;
    ampc_model *model = NULL;
    ampc_session *session = NULL;
    require(!ampc_options_new(&options, &error) &&
                !ampc_options_set(options, "dtype", "fp16", &error) &&
                !ampc_options_set(options, "strict", strict, &error) &&
                !ampc_options_set(options, "threads", "1", &error) &&
                !ampc_options_set(options, "max-memory", "64M", &error) &&
                !ampc_model_load(path, &model, &error) &&
                !ampc_session_new(model, options, &session, &error),
            error.message);
    ampc_model_free(model);
    ampc_options_free(options);
    return session;
}

static ampc_status run(ampc_session *session, const Case *test, const ampc_buffer *buffer,
                       ampc_tensors **outputs, ampc_error *error) {
    ampc_tensor input = {"ids", AMPC_INT64, 2, test->dims, test->ids, AMPC_DENSE};
    return ampc_session_run_with(session, &input, 1, buffer, buffer != NULL, NULL, outputs, error);
}

static void make_cases(const char *path, const char *strict, Case *cases) {
    ampc_session *session = open_session(path, strict);
    for (int i = 0; i < SHAPES; i++) {
        cases[i] = (Case){{1 + i % BATCHES, 1 + i / BATCHES}};
        for (int j = 0; j < SHAPES; j++)
            cases[i].ids[j] = (7 * i + 13 * j) % 100;
        ampc_error error;
        require(!run(session, &cases[i], NULL, &cases[i].expected, &error), error.message);
    }
    ampc_session_free(session);
}

static void compare(const ampc_tensors *got, const ampc_tensors *expected) {
    for (size_t i = 0; i < ampc_tensors_count(expected); i++) {
        const ampc_tensor *a = &ampc_tensors_items(got)[i], *b = &ampc_tensors_items(expected)[i];
        require(a->rank == b->rank && memcmp(a->dims, b->dims, b->rank * sizeof *b->dims) == 0,
                "a shape differs from the single-threaded one");
        size_t size = ampc_dtype_size(b->dtype);
        for (size_t axis = 0; axis < b->rank; axis++)
            size *= (size_t)b->dims[axis];
        require(memcmp(a->data, b->data, size) == 0, "an answer differs from the single-threaded");
    }
}

// Some calls bring a buffer, and some fail in mid-run.
static void call_once(Worker *worker, const ampc_buffer *buffer) {
    int dice = rand_r(&worker->seed) % 20;
    Case test =
        worker->cases[SHAPES - 1 - rand_r(&worker->seed) % (dice < 3 ? SHAPES : COMMON_SHAPES)];
    ampc_error error;
    ampc_tensors *outputs = NULL;
    if (dice == 19) {
        test.ids[0] = INT64_MAX;
        require(run(worker->session, &test, NULL, &outputs, &error) == AMPC_INVALID,
                "an index out of range went unnoticed");
        return;
    }
    require(!run(worker->session, &test, dice % 2 ? buffer : NULL, &outputs, &error),
            error.message);
    compare(outputs, test.expected);
    ampc_tensors_free(outputs);
}

static void *work(void *context) {
    Worker *worker = context;
    ampc_buffer buffer = {ampc_session_output(worker->session, 0)->name, malloc(BUFFER_SIZE),
                          BUFFER_SIZE};
    for (long i = 0; i < worker->calls; i++) {
        if (i == worker->calls / 2) {
            pthread_barrier_wait(worker->halfway);
            worker->halfway_memory = resident_bytes();
        }
        call_once(worker, &buffer);
    }
    free(buffer.data);
    return NULL;
}

int main(int argc, char **argv) {
    require(argc == 5, "usage: stress MODEL STRICT THREADS CALLS");
    long count = strtol(argv[3], NULL, 10), calls = strtol(argv[4], NULL, 10);
    require(count > 0 && count <= MAX_THREADS && calls >= count, "bad numbers");
    static Case cases[SHAPES];
    make_cases(argv[1], argv[2], cases);

    ampc_session *session = open_session(argv[1], argv[2]);
    pthread_barrier_t halfway;
    pthread_barrier_init(&halfway, NULL, (unsigned)count);
    pthread_t threads[MAX_THREADS];
    Worker workers[MAX_THREADS];
    for (long i = 0; i < count; i++) {
        workers[i] = (Worker){session, cases, &halfway, calls / count, .seed = (unsigned)i};
        require(pthread_create(&threads[i], NULL, work, &workers[i]) == 0, "cannot start a thread");
    }
    for (long i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    printf("{\"halfway\": %ld, \"end\": %ld}\n", workers[0].halfway_memory, resident_bytes());
    ampc_session_free(session);
    for (int i = 0; i < SHAPES; i++)
        ampc_tensors_free(cases[i].expected);
    return 0;
}
