// The larger or smaller of two scalars, or of two vectors lane by lane. NaN gives the second.
#pragma once

#include "common/tensor.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace reid {

template <class V>
REID_SHARED V larger(V a, V b) {
  return a > b ? a : b;
}

template <class V>
REID_SHARED V smaller(V a, V b) {
  return a < b ? a : b;
}

// Given a constant, GCC makes two instructions of the above where one would do.
#if defined(__AVX512F__)
REID_SHARED __v16sf larger(__v16sf a, __v16sf b) { return _mm512_maskz_max_ps(0xffff, a, b); }
REID_SHARED __v16sf smaller(__v16sf a, __v16sf b) { return _mm512_maskz_min_ps(0xffff, a, b); }
#elif defined(__AVX2__)
REID_SHARED __v8sf larger(__v8sf a, __v8sf b) { return _mm256_max_ps(a, b); }
REID_SHARED __v8sf smaller(__v8sf a, __v8sf b) { return _mm256_min_ps(a, b); }
#endif

}  // namespace reid
