// The product of a large half matrix and a narrow one, as an adapter's products and their gradients
// are. Each element of the large one is used only a few times, so it is read where it lies.
#pragma once

#include "runtime/cpu/strip.h"

// Returns false for any other product. The results do not depend on the number of threads.
bool multiply_if_narrow(const StripKernel *kernel, const Product *product,
                        const Epilogue *epilogue);
