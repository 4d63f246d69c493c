/* What other processes hold on a GPU, and cannot give back. */
#pragma once

#include "shim/context.h"

/* Updates the GPU's account. `resident_bytes` is our managed memory on it. Hold no lock. */
void ds_outside_read(CUdevice device, uint64_t resident_bytes);
