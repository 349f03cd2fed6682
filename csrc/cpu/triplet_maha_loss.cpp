#include "cpu/rows.h"
#include "cpu/simd.h"
// After the team that runs it.
#include "common/triplet_maha_loss.h"

namespace reid {
namespace {

REID_CPU_KERNEL(triplet_differences);
REID_CPU_KERNEL(triplet_gaps);
REID_CPU_KERNEL(triplet_gradients);
REID_CPU_KERNEL(triplet_totals);

}  // namespace
}  // namespace reid
