// Loops over torch's own OpenMP threads.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>

#ifdef _OPENMP
#include <omp.h>
#endif

namespace reid {

// Calls body(index, thread) for each index below count, with thread < threads. Which thread takes
// which index varies, so results must not depend on it. An exception reaches the caller.
template <class Body>
void parallel_for(int threads, int64_t count, Body&& body) {
#ifdef _OPENMP
  if (threads > 1 && count > 1) {
    std::atomic<int64_t> next{0};
    std::atomic<bool> failed{false};
    std::exception_ptr error;
#pragma omp parallel num_threads(threads)
    try {
      for (int64_t index; !failed && (index = next++) < count;) body(index, omp_get_thread_num());
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
    if (error) std::rethrow_exception(error);
    return;
  }
#endif
  static_cast<void>(threads);
  for (int64_t index = 0; index < count; ++index) body(index, 0);
}

// Calls body(begin, end, thread) on ranges of `grain` indices, the same for any thread count.
template <class Body>
void parallel_ranges(int threads, int64_t count, int64_t grain, Body&& body) {
  grain = std::max<int64_t>(grain, 1);
  parallel_for(threads, (count + grain - 1) / grain, [&](int64_t range, int thread) {
    body(range * grain, std::min(count, (range + 1) * grain), thread);
  });
}

}  // namespace reid
