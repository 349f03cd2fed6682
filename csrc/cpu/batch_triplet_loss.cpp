#include "cpu/rows.h"
#include "cpu/simd.h"
// After the team that runs it.
#include "common/batch_triplet_loss.h"

namespace reid {
namespace {

REID_CPU_KERNEL(mine_triplets);
REID_CPU_KERNEL(hard_triplet_pulls);

}  // namespace
}  // namespace reid
