// The kinds of work that ampc's own kernels tell apart.
#pragma once

#include "runtime/backend.h"
#include "runtime/cpu/code_panels.h"

typedef enum {
    WORK_OTHER, // of an operator whose reference kernel calls the tuned product, as attention's
                // does
    WORK_PRODUCT,
    WORK_PACKED_PRODUCT, // by a constant matrix
    WORK_PRODUCT_SUM,
    WORK_CONV,
    WORK_DEPTHWISE_CONV,
    WORK_EXPANDING_CONV,
    WORK_RECURRENT,    // by constant weights
    WORK_CONV_BY_TAPS, // any other convolution, and every gradient of one
} Work;

// How the weights of a product, or the filters of a convolution, go into panels.
PanelMatrix product_matrix(const Node *node);
PanelMatrix filter_matrix(const Literal *filters);

Work work_of(const KernelRequest *request); // of a node that multiplies
bool beats_onednn(const KernelRequest *request);
