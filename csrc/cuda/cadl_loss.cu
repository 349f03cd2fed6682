#include "cuda/rows.cuh"
// After the team that runs it.
#include "common/cadl_loss.h"

namespace reid {
namespace {

REID_CUDA_KERNEL(cadl_cosines);
REID_CUDA_KERNEL(cadl_blocks);
REID_CUDA_KERNEL(cadl_relaxed_errors);
REID_CUDA_KERNEL(cadl_slopes);

}  // namespace
}  // namespace reid
