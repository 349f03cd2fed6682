#include "cpu/rows.h"
#include "cpu/simd.h"
// After the team that runs it.
#include "common/project_rows.h"

namespace reid {
namespace {

REID_CPU_KERNEL(project_rows);

}  // namespace
}  // namespace reid
