// Mirrors a square matrix about its diagonal, a tile at a time.
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace reid {
namespace {

template <class T>
constexpr int64_t kTile = 512 / sizeof(T);
// A buffer's rows are a little longer than a tile's, which keeps them in different cache sets.
template <class T>
constexpr int64_t kPitch = kTile<T> + 64 / sizeof(T);

// Writes the transpose of `rows` x `columns` values to a buffer.
template <class T>
void transpose(const T* source, int64_t stride, int64_t rows, int64_t columns, T* buffer) {
  const int64_t whole_rows = rows / kSquare * kSquare, whole_columns = columns / kSquare * kSquare;
  for (int64_t i = 0; i < whole_rows; i += kSquare) {
    for (int64_t j = 0; j < whole_columns; j += kSquare) {
      transpose_square<T>([=](int row) { return source + (i + row) * stride + j; },
                          [=](int row) { return buffer + (j + row) * kPitch<T> + i; });
    }
  }
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = i < whole_rows ? whole_columns : 0; j < columns; ++j) {
      buffer[j * kPitch<T> + i] = source[i * stride + j];
    }
  }
}

// The same, on to a matrix, which is then only touched along its rows.
template <class T>
void mirror(const T* source, int64_t stride, int64_t rows, int64_t columns, T* target,
            int64_t size) {
  alignas(64) T buffer[kTile<T> * kPitch<T>];
  transpose(source, stride, rows, columns, buffer);
  for (int64_t j = 0; j < columns; ++j)
    std::copy_n(buffer + j * kPitch<T>, rows, target + j * size);
}

// Calls body(top, left, rows, columns) for each tile on or above the diagonal.
template <class T, class Body>
void each_upper_tile(int threads, int64_t size, Body body) {
  parallel_ranges(threads, size, kTile<T>, [&](int64_t top, int64_t bottom, int) {
    for (int64_t left = top; left < size; left += kTile<T>) {
      body(top, left, bottom - top, std::min(kTile<T>, size - left));
    }
  });
}

// out = scale * (matrix + matrix'). The two may be one tensor.
void symmetrize(const Context& context, Tensor matrix, double scale, Tensor out) {
  const int64_t size = matrix.size(0);
  dispatch_float(matrix, [&](auto zero) {
    using T = decltype(zero);
    const T *source = matrix.data<T>(), factor = scale;
    T* target = out.data<T>();
    each_upper_tile<T>(context.threads, size,
                       [=](int64_t top, int64_t left, int64_t rows, int64_t columns) {
                         alignas(64) T sums[kTile<T> * kPitch<T>];
                         transpose(source + left * size + top, size, columns, rows, sums);
                         for (int64_t i = 0, at = top * size + left; i < rows; ++i, at += size) {
                           T* row = sums + i * kPitch<T>;
                           for (int64_t j = 0; j < columns; ++j)
                             target[at + j] = row[j] = factor * (source[at + j] + row[j]);
                         }
                         if (left > top)
                           mirror(sums, kPitch<T>, rows, columns, target + left * size + top, size);
                       });
  });
}
REID_CPU_KERNEL(symmetrize);

// Copies what lies to the right of the diagonal blocks of `panel` rows to its mirror image.
void mirror_panels(const Context& context, Tensor matrix, int64_t panel) {
  const int64_t size = matrix.size(0);
  dispatch_float(matrix, [&](auto zero) {
    using T = decltype(zero);
    require(panel % kTile<T> == 0, "a panel must be whole tiles");
    T* values = matrix.data<T>();
    each_upper_tile<T>(
        context.threads, size, [=](int64_t top, int64_t left, int64_t rows, int64_t columns) {
          if (top / panel == left / panel) return;
          mirror(values + top * size + left, size, rows, columns, values + left * size + top, size);
        });
  });
}
REID_CPU_KERNEL(mirror_panels);

}  // namespace
}  // namespace reid
