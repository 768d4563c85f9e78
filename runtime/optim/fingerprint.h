// 64-bit hashes that tell models, data and weights apart. Checkpoints store them, so they must
// never change. They guard against mix-ups, not against forgery.
#pragma once

#include "ir/ir.h"

uint64_t fingerprint_number(uint64_t so_far, uint64_t number);
uint64_t fingerprint_bytes(uint64_t so_far, const void *bytes, size_t size);
// Of what the model computes: its nodes, their attributes and its constants, but no metadata.
uint64_t fingerprint_model(const Model *model);
