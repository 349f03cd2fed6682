#include "cpu/rows.h"
// After the team that runs it.
#include "common/cadl_loss.h"

namespace reid {
namespace {

REID_CPU_KERNEL(cadl_cosines);
REID_CPU_KERNEL(cadl_blocks);
REID_CPU_KERNEL(cadl_relaxed_errors);
REID_CPU_KERNEL(cadl_slopes);

}  // namespace
}  // namespace reid
