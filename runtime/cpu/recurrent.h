// RNN, GRU and LSTM, with their weights packed into panels.
#pragma once

#include "runtime/backend.h"

const Kernel *recurrent_kernel(const KernelRequest *request);
