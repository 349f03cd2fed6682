#include "cuda/rows.cuh"
// After the team that runs it.
#include "common/triplet_maha_loss.h"

namespace reid {
namespace {

REID_CUDA_KERNEL(triplet_differences);
REID_CUDA_KERNEL(triplet_gaps);
REID_CUDA_KERNEL(triplet_gradients);
REID_CUDA_KERNEL(triplet_totals);

}  // namespace
}  // namespace reid
