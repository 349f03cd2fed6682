// Hints that spare the page faults of large tensors.
#ifdef __linux__
#include <malloc.h>
#include <sys/mman.h>
#endif

#include "common/kernel.h"

namespace reid {
namespace {

// Asks Linux to back the bytes of a new tensor with huge pages. Faulting a large tensor in by 4 kB
// pages takes several times as long as writing it. It is only a hint, so a refusal is ignored.
void prefer_huge_pages(const Context&, [[maybe_unused]] Tensor bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHugePage = 2 << 20;
  const auto address = reinterpret_cast<uintptr_t>(bytes.data<uint8_t>());
  const uintptr_t begin = round_up(address, kHugePage);
  const uintptr_t end = (address + bytes.numel()) / kHugePage * kHugePage;
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}
REID_CPU_KERNEL(prefer_huge_pages);

// glibc hands large blocks back to the system, so each training step faults its tensors in again.
void keep_freed_memory(const Context&, [[maybe_unused]] int64_t bytes) {
#ifdef __GLIBC__
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, bytes);
#endif
}
REID_CPU_KERNEL(keep_freed_memory);

}  // namespace
}  // namespace reid
