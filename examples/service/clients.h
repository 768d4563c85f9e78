// Keeps slow, idle and vanished clients from holding the connections, memory and workers that
// others need. libmicrohttpd's timeout cannot, since any byte restarts it.
#pragma once

#include <microhttpd.h>
#include <stdbool.h>

enum { MAX_CLIENTS = 256 };

// For MHD_OPTION_NOTIFY_CONNECTION.
void on_connection(void *user, struct MHD_Connection *connection, void **state,
                   enum MHD_ConnectionNotificationCode event);

// It is the client's turn: to take an answer of so many bytes or, for 0, to send a request.
void client_await(struct MHD_Connection *connection, size_t answer_size);
// It is this thread's turn.
void client_serve(struct MHD_Connection *connection);
// For ampc_options_on_poll: whether the client that this thread serves has hung up on a busy
// service.
int client_has_left(void *user);

// Hangs up on those whose turn has taken too long, which is sooner when crowded or in a hurry.
void clients_drop_slow(bool is_in_hurry);
