/* libampc: convert ONNX models to mixed precision, run them and train them. Include this header
 * alone. */
#ifndef AMPC_AMPC_H
#define AMPC_AMPC_H

#include <ampc/check.h>
#include <ampc/core.h>
#include <ampc/generate.h>
#include <ampc/model.h>
#include <ampc/runtime.h>
#include <ampc/train.h>

#endif
