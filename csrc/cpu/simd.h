// Vectors as wide as the instruction set being built. A .cpp file that includes this header itself
// is built once for each set, and the widest that the processor has is chosen at run time.
#pragma once

#include <cstring>

#include "common/kernel.h"

namespace reid {
inline namespace REID_ISA {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

template <class T>
struct VectorOf {
  typedef T type __attribute__((vector_size(kVectorBytes)));
};

// Takes arithmetic, comparisons and ?: lane by lane, with vectors or scalars.
template <class T>
using Vector = typename VectorOf<T>::type;

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T>
REID_SHARED Vector<T> load(const T* source) {
  Vector<T> value;
  std::memcpy(&value, source, sizeof value);
  return value;
}

template <class T>
REID_SHARED void store(T* target, Vector<T> value) {
  typedef T Unaligned __attribute__((vector_size(kVectorBytes), aligned(alignof(T))));
  *reinterpret_cast<Unaligned*>(target) = value;
}

template <class T>
REID_SHARED Vector<T> broadcast(T value) {
  return value - Vector<T>{};
}

// Folds the lanes in halves with combine(a, b), which takes vectors of any width and scalars.
template <class T, int Bytes = kVectorBytes, class Wide, class Combine>
REID_SHARED T fold_lanes(Wide value, Combine combine) {
  if constexpr (Bytes == 2 * sizeof(T)) {
    return combine(value[0], value[1]);
  } else {
    typedef T Half __attribute__((vector_size(Bytes / 2)));
    Half halves[2];
    std::memcpy(halves, &value, Bytes);
    return fold_lanes<T, Bytes / 2>(combine(halves[0], halves[1]), combine);
  }
}

template <class T>
REID_SHARED T sum_lanes(Vector<T> value) {
  return fold_lanes<T>(value, [](auto a, auto b) { return a + b; });
}

template <class T>
REID_SHARED T max_lanes(Vector<T> value) {
  return fold_lanes<T>(value, [](auto a, auto b) { return a > b ? a : b; });
}

}  // namespace REID_ISA
}  // namespace reid
