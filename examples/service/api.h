// The service's answers, in JSON. Nothing here knows of connections.
#pragma once

#include <ampc/ampc.h>

#include "buffer.h"

typedef struct {
    const char *path; // which clients never see
    ampc_options *options;
    ampc_session *session;
} Model;

typedef struct {
    unsigned status; // of HTTP
    Buffer body;
} Answer;

Answer answer_error(unsigned status, const char *format, ...) __attribute__((format(printf, 2, 3)));

// {"inputs": [{"name": "x", "type": "fp32", "shape": ["batch", 4]}], "outputs": [...]}
Answer answer_ports(const ampc_session *session);

// The request and the answer both are {"NAME": {"shape": [2, 1], "data": [0.5, 1]}, ...}.
Answer answer_inference(const Model *model, const Buffer *request);
