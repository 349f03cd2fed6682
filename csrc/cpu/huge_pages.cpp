#ifdef __linux__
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

}  // namespace
}  // namespace reid
