#include "cuda/rows.cuh"
// After the team that runs it.
#include "common/batch_triplet_loss.h"

namespace reid {
namespace {

REID_CUDA_KERNEL(mine_triplets);
REID_CUDA_KERNEL(hard_triplet_pulls);

}  // namespace
}  // namespace reid
