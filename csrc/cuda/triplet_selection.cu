#include "cuda/rows.cuh"
// After the team that runs it.
#include "common/triplet_selection.h"

namespace reid {
namespace {

REID_CUDA_KERNEL(selection_keys);
REID_CUDA_KERNEL(selection_pack);
REID_CUDA_KERNEL(selection_unpack);

}  // namespace
}  // namespace reid
