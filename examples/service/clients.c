#include "clients.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

enum { PATIENT_SECONDS = 60, CROWDED_SECONDS = 2, MAX_UNSENT_SIZE = 256 << 20 };

typedef struct {
    bool is_connected;
    int socket;
    double turn_began; // infinite while the turn is the service's
    size_t answer_size;
} Client;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; // of the clients
static Client clients[MAX_CLIENTS];
static atomic_int client_count;
static _Thread_local int served_socket;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

// libmicrohttpd admits no more than MAX_CLIENTS, and closes a socket only after this has returned.
void on_connection(void *user, struct MHD_Connection *connection, void **state,
                   enum MHD_ConnectionNotificationCode event) {
    (void)user;
    int socket = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    bool is_new = event == MHD_CONNECTION_NOTIFY_STARTED;
    pthread_mutex_lock(&lock);
    Client *client = is_new ? clients : *state;
    while (is_new && client->is_connected)
        client++;
    *client = (Client){is_new, socket, now()};
    *state = client;
    client_count += is_new ? 1 : -1;
    pthread_mutex_unlock(&lock);
}

static Client *begin_turn(struct MHD_Connection *connection, double time, size_t answer_size) {
    Client *client =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    pthread_mutex_lock(&lock);
    client->turn_began = time;
    client->answer_size = answer_size;
    pthread_mutex_unlock(&lock);
    return client;
}

void client_await(struct MHD_Connection *connection, size_t answer_size) {
    begin_turn(connection, now(), answer_size);
}

void client_serve(struct MHD_Connection *connection) {
    served_socket = begin_turn(connection, INFINITY, 0)->socket;
}

// One that has only finished sending looks the same, so a lone client gets its answer regardless.
int client_has_left(void *user) {
    (void)user;
    ssize_t size = recv(served_socket, &(char){0}, 1, MSG_PEEK | MSG_DONTWAIT);
    return size < 0 ? errno != EAGAIN : size == 0 && client_count > 1;
}

// Then the client has done its part, and its worker is busy with another.
static bool is_ready(const Client *client) {
    return poll(&(struct pollfd){client->socket, client->answer_size ? POLLOUT : POLLIN}, 1, 0) > 0;
}

void clients_drop_slow(bool is_in_hurry) {
    pthread_mutex_lock(&lock);
    size_t unsent = 0;
    for (const Client *client = clients; client < clients + MAX_CLIENTS; client++)
        unsent += client->answer_size;
    bool is_crowded = is_in_hurry || client_count == MAX_CLIENTS || unsent > MAX_UNSENT_SIZE;
    double too_early = now() - (is_crowded ? CROWDED_SECONDS : PATIENT_SECONDS);
    for (const Client *client = clients; client < clients + MAX_CLIENTS; client++)
        if (client->is_connected && client->turn_began < too_early && !is_ready(client))
            shutdown(client->socket, SHUT_RDWR);
    pthread_mutex_unlock(&lock);
}
