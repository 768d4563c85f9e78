// ampc-service MODEL [KEY=VALUE]...: serves a model over HTTP. GET /model describes it, and POST
// /infer runs it. The keys are address, port, and ampc's options. SIGINT or SIGTERM ends it.
#include <arpa/inet.h>
#include <jansson.h>
#include <malloc.h>
#include <microhttpd.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "api.h"
#include "clients.h"

enum { MAX_REQUEST_SIZE = 4 << 20, IDLE_SECONDS = 30, GRACE_SECONDS = 2 };

typedef struct {
    struct sockaddr_in address;
    Model model;
    atomic_int open_requests;
    atomic_bool is_stopping;
} Service;

// ---- Requests, on libmicrohttpd's threads.

static enum MHD_Result send_answer(struct MHD_Connection *connection, Answer answer) {
    Buffer body = answer.body;
    struct MHD_Response *response =
        body.has_failed
            ? NULL
            : MHD_create_response_from_buffer_with_free_callback(body.size, body.bytes, free);
    if (!response) {
        free(body.bytes);
        return MHD_NO;
    }
    client_await(connection, body.size);
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, "application/json");
    enum MHD_Result result = MHD_queue_response(connection, answer.status, response);
    MHD_destroy_response(response);
    return result;
}

static enum MHD_Result begin_request(Service *service, struct MHD_Connection *connection,
                                     void **state) {
    *state = calloc(1, sizeof(Buffer));
    if (!*state)
        return MHD_NO;
    service->open_requests++;
    const char *length =
        MHD_lookup_connection_value(connection, MHD_HEADER_KIND, MHD_HTTP_HEADER_CONTENT_LENGTH);
    if (service->is_stopping)
        return send_answer(connection, answer_error(MHD_HTTP_SERVICE_UNAVAILABLE, "stopping"));
    if (length && strtoull(length, NULL, 10) > MAX_REQUEST_SIZE)
        return send_answer(connection, answer_error(MHD_HTTP_CONTENT_TOO_LARGE,
                                                    "the limit is %d bytes", MAX_REQUEST_SIZE));
    return MHD_YES;
}

// A body of unstated length can be refused only by closing its connection.
static enum MHD_Result receive(Buffer *request, const char *data, size_t *size) {
    if (*size > MAX_REQUEST_SIZE - request->size || !buffer_add(request, data, *size))
        return MHD_NO;
    *size = 0;
    return MHD_YES;
}

static Answer route(const Model *model, const char *method, const char *url,
                    const Buffer *request) {
    if (strcmp(method, "POST") == 0 && strcmp(url, "/infer") == 0)
        return answer_inference(model, request);
    if (strcmp(method, "GET") == 0 && strcmp(url, "/model") == 0)
        return answer_ports(model->session);
    return answer_error(MHD_HTTP_NOT_FOUND, "there are only GET /model and POST /infer");
}

// Called for the headers, for each piece of the body, and at its end.
static enum MHD_Result on_request(void *service, struct MHD_Connection *connection, const char *url,
                                  const char *method, const char *version, const char *data,
                                  size_t *size, void **state) {
    (void)version;
    if (!*state)
        return begin_request(service, connection, state);
    if (*size > 0)
        return receive(*state, data, size);
    client_serve(connection);
    return send_answer(connection, route(&((Service *)service)->model, method, url, *state));
}

static void on_completed(void *service, struct MHD_Connection *connection, void **state,
                         enum MHD_RequestTerminationCode reason) {
    (void)reason;
    client_await(connection, 0);
    Buffer *request = *state;
    if (!request)
        return;
    free(request->bytes);
    free(request);
    ((Service *)service)->open_requests--;
}

// ---- Starting and stopping.

static void on_note(void *user, const char *note) {
    (void)user;
    fprintf(stderr, "ampc-service: %s\n", note);
}

static bool set(Service *service, const char *key, const char *value, ampc_error *error) {
    snprintf(error->message, sizeof error->message, "%s: '%s' is not valid", key, value);
    if (strcmp(key, "address") == 0)
        return inet_pton(AF_INET, value, &service->address.sin_addr) == 1;
    if (strcmp(key, "port") != 0)
        return ampc_options_set(service->model.options, key, value, error) == AMPC_OK;
    char *end = NULL;
    unsigned long port = strtoul(value, &end, 10);
    service->address.sin_port = htons((uint16_t)port);
    return end != value && !*end && port <= UINT16_MAX;
}

static bool configure(Service *service, char **settings, ampc_error *error) {
    // A worker runs on each core, so a call needs no threads of its own.
    static const char *const DEFAULTS[][2] = {{"address", "127.0.0.1"}, {"port", "8080"},
                                              {"threads", "1"},         {"timeout", "10"},
                                              {"max-memory", "1G"},     {"guard", "true"}};
    bool is_fine = ampc_options_new(&service->model.options, error) == AMPC_OK;
    ampc_options_on_note(service->model.options, on_note, NULL);
    for (size_t i = 0; is_fine && i < sizeof DEFAULTS / sizeof *DEFAULTS; i++)
        is_fine = set(service, DEFAULTS[i][0], DEFAULTS[i][1], error);
    for (; is_fine && *settings; settings++) {
        const char *key = strsep(settings, "=");
        is_fine = set(service, key, *settings ? *settings : "", error);
    }
    return is_fine;
}

static bool load(Model *model, ampc_error *error) {
    ampc_model *loaded = NULL;
    bool failed = ampc_model_load(model->path, &loaded, error) ||
                  ampc_session_new(loaded, model->options, &model->session, error);
    ampc_model_free(loaded);
    ampc_options_on_poll(model->options, client_has_left, NULL);
    return !failed;
}

static void wait_for_requests(const Service *service) {
    for (int ticks = 0; service->open_requests > 0 && ticks < 100 * GRACE_SECONDS; ticks++)
        nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL);
}

// Open requests get some time to finish. Then they are cancelled, and get time to say so.
static void stop(Service *service, struct MHD_Daemon *daemon) {
    service->is_stopping = true;
    wait_for_requests(service);
    clients_drop_slow(true);
    ampc_options_cancel(service->model.options);
    wait_for_requests(service);
    MHD_stop_daemon(daemon);
}

static bool serve(Service *service, const sigset_t *signals, ampc_error *error) {
    // With epoll, libmicrohttpd misses a hang-up that arrives together with data. Without ITC, it
    // cannot wake a worker that has all the connections it may take.
    struct MHD_Daemon *daemon = MHD_start_daemon(
        MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL, on_request, service,
        MHD_OPTION_SOCK_ADDR, &service->address, MHD_OPTION_NOTIFY_COMPLETED, on_completed, service,
        MHD_OPTION_NOTIFY_CONNECTION, on_connection, NULL, MHD_OPTION_THREAD_POOL_SIZE,
        (unsigned)sysconf(_SC_NPROCESSORS_ONLN), MHD_OPTION_CONNECTION_LIMIT, MAX_CLIENTS,
        MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS, MHD_OPTION_END);
    if (!daemon) {
        snprintf(error->message, sizeof error->message, "cannot listen on that address and port");
        return false;
    }
    int listener = MHD_get_daemon_info(daemon, MHD_DAEMON_INFO_LISTEN_FD)->listen_fd;
    struct sockaddr_in bound = {0};
    getsockname(listener, (struct sockaddr *)&bound, &(socklen_t){sizeof bound});
    printf("listening on %s:%d\n", inet_ntoa(bound.sin_addr), ntohs(bound.sin_port));
    fflush(stdout);
    while (sigtimedwait(signals, NULL, &(struct timespec){.tv_sec = 1}) < 0) {
        clients_drop_slow(false);
        ampc_session_trim(service->model.session);
    }
    stop(service, daemon);
    return true;
}

int main(int argc, char **argv) {
    if (argc < 2) {
        fprintf(stderr,
                "usage: ampc-service MODEL [port=8080] [address=127.0.0.1] [OPTION=VALUE]...\n");
        return 2;
    }
    // Before any thread starts, so that every thread leaves these to sigtimedwait().
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    json_object_seed(0); // for Jansson's tables, also before the threads
    // Large blocks go back to the system when they are freed. glibc would learn to keep them.
    mallopt(M_MMAP_THRESHOLD, 1 << 20);

    Service service = {.address.sin_family = AF_INET, .model.path = argv[1]};
    ampc_error error;
    bool is_fine = configure(&service, argv + 2, &error) && load(&service.model, &error) &&
                   serve(&service, &signals, &error);
    if (!is_fine)
        fprintf(stderr, "ampc-service: %s\n", error.message);
    ampc_session_free(service.model.session);
    ampc_options_free(service.model.options);
    return !is_fine;
}
