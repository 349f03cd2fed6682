// Runs the kernels of common/rows.h on a GPU: a warp for each row, a thread for each column.
#pragma once

#include "common/rows.h"
#include "cuda/runtime.cuh"

namespace reid {
namespace {

constexpr int kRowsPerBlock = 4;
constexpr int kWideTeam = 256;

// A warp, or a whole block.
template <int Size>
struct Threads {
  int member;

  __device__ bool owns(int64_t column) const { return column % Size == member; }

  __device__ void sync() const {
    if constexpr (Size == kWarp) {
      __syncwarp();
    } else {
      __syncthreads();
    }
  }

  template <class Body>
  __device__ void each(int64_t count, Body body) const {
    for (int64_t column = member; column < count; column += Size) body(column);
  }

  template <class Word>
  __device__ void copy(Word* target, const Word* source, int64_t count, bool) const {
    each(count, [=](int64_t column) { target[column] = source ? source[column] : Word(0); });
  }

  template <class T, class Term, class Combine>
  __device__ T reduce(int64_t count, T value, Term term, Combine combine) const {
    each(count, [&](int64_t column) { value = combine(value, term(column)); });
    if constexpr (Size == kWarp) {
      return warp_reduce(value, combine);
    } else {
      return block_reduce(value, combine);
    }
  }

  template <class Test, class Body>
  __device__ void each_where(int64_t count, Test test, Body body) const {
    static_assert(Size == kWarp);
    for (int64_t first = 0; first < count; first += kWarp) {
      unsigned found = __ballot_sync(kAllLanes, first + member < count && test(first + member));
      for (; found; found &= found - 1) body(first + __popc(~found & (found - 1)));
    }
  }
};

template <class Row>
__global__ void row_per_warp(int64_t rows, Row body) {
  const int64_t row = int64_t{blockIdx.x} * kRowsPerBlock + threadIdx.x / kWarp;
  if (row < rows) body(Threads<kWarp>{static_cast<int>(threadIdx.x % kWarp)}, row);
}

template <class Row>
__global__ void row_per_block(Row body) {
  body(Threads<kWideTeam>{static_cast<int>(threadIdx.x)}, 0);
}

template <class Row>
void for_rows(const Context& context, int64_t rows, int64_t, const Row& body) {
  const auto blocks = static_cast<unsigned>(ceil_div<int64_t>(rows, kRowsPerBlock));
  launch(context, row_per_warp<Row>, blocks, kRowsPerBlock * kWarp, 0, rows, body);
}

template <class Row>
void for_one_row(const Context& context, const Row& body) {
  launch(context, row_per_block<Row>, 1, kWideTeam, 0, body);
}

}  // namespace
}  // namespace reid
