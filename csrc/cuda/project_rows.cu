#include "cuda/rows.cuh"
// After the team that runs it.
#include "common/project_rows.h"

namespace reid {
namespace {

REID_CUDA_KERNEL(project_rows);

}  // namespace
}  // namespace reid
