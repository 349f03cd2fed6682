// Picks the few entries that matter out of long rows of distances.
#pragma once

#include <algorithm>
#include <cstdint>

#include "cpu/simd.h"

namespace reid {
inline namespace REID_ISA {

// Writes the positions in [begin, end) that pass `test` to `found`, in order, and returns their
// count. In test(at), at(array) is the array's entry at a position, or a vector of entries from it.
template <class T, class Test>
REID_SHARED int64_t select(int64_t begin, int64_t end, int32_t* found, Test test) {
  using Bits = std::conditional_t<sizeof(T) == 8, int64_t, int32_t>;
  constexpr int kGroup = 2 * kLanes<T>;
  int64_t count = 0;
  auto test_each = [&](int64_t from, int64_t to) {
    for (int64_t position = from; position < to; ++position) {
      found[count] = position;
      count += test([&](const T* array) { return array[position]; });
    }
  };
  for (; begin + kGroup <= end; begin += kGroup) {
    const auto passed = test([&](const T* array) { return load(array + begin); }) |
                        test([&](const T* array) { return load(array + begin + kLanes<T>); });
    if (fold_lanes<Bits>(passed, [](auto a, auto b) { return a | b; })) {
      test_each(begin, begin + kGroup);
    }
  }
  test_each(begin, end);
  return count;
}

// The `size` least distances offered so far, ascending; of equals, the earliest offer comes first.
// The distances start as infinity.
template <class T>
struct Nearest {
  T* distances;
  int64_t* indices;
  int64_t size;

  T limit() const { return distances[size - 1]; }

  void offer(T distance, int64_t index) {
    if (!(distance < limit())) return;
    int64_t place = size - 1;
    for (; place > 0 && distance < distances[place - 1]; --place) {
      distances[place] = distances[place - 1];
      indices[place] = indices[place - 1];
    }
    distances[place] = distance;
    indices[place] = index;
  }

  // Offers each row[i] for which allowed(i), as index first_index + i.
  template <class Allowed>
  void offer_row(const T* row, int64_t length, int64_t first_index, Allowed allowed) {
    constexpr int64_t kStretch = 256;  // short, so that the bar keeps up with the limit
    int32_t found[kStretch];
    for (int64_t begin = 0; begin < length; begin += kStretch) {
      const T bar = limit();
      const int64_t count = select<T>(begin, std::min(length, begin + kStretch), found,
                                      [&](auto at) { return at(row) < bar; });
      for (int64_t i = 0; i < count; ++i) {
        if (allowed(found[i])) offer(row[found[i]], first_index + found[i]);
      }
    }
  }
};

}  // namespace REID_ISA
}  // namespace reid
