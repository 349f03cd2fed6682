#include "cpu/rows.h"
#include "cpu/simd.h"
// After the team that runs it.
#include "common/triplet_selection.h"

namespace reid {
namespace {

REID_CPU_KERNEL(selection_keys);
REID_CPU_KERNEL(selection_pack);
REID_CPU_KERNEL(selection_unpack);

}  // namespace
}  // namespace reid
