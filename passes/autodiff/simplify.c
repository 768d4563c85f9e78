#include "passes/autodiff/steps.h"

void simplify_for_training(Draft *draft) {
    (void)draft;
}
