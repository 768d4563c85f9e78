// What `ampc train` tells people. The reports are ampc_trainer_report's.
#pragma once

#include "cli.h"

// On stderr.
void print_intent(const json_t *report);
void print_step(const ampc_step *step);

void print_outcome(const char *path, const json_t *report);
