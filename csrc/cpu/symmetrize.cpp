#include "common/kernel.h"
#include "cpu/parallel.h"

namespace reid {
namespace {

constexpr int64_t kTile = 32;

// Mirrors one pair of tiles through a buffer, so that the matrix is only touched along its rows.
template <class T>
void symmetrize_tiles(const T* matrix, int64_t size, T scale, int64_t top, int64_t left, T* out) {
  const int64_t rows = std::min(kTile, size - top), columns = std::min(kTile, size - left);
  T tile[kTile][kTile];
  for (int64_t j = 0; j < columns; ++j) {
    for (int64_t i = 0; i < rows; ++i) tile[i][j] = matrix[(left + j) * size + top + i];
  }
  for (int64_t i = 0; i < rows; ++i) {
    const int64_t at = (top + i) * size + left;
    for (int64_t j = 0; j < columns; ++j) tile[i][j] = scale * (tile[i][j] + matrix[at + j]);
    for (int64_t j = 0; j < columns; ++j) out[at + j] = tile[i][j];
  }
  for (int64_t j = 0; j < columns; ++j) {
    for (int64_t i = 0; i < rows; ++i) out[(left + j) * size + top + i] = tile[i][j];
  }
}

// out = scale * (matrix + matrix'). The two may be one tensor.
void symmetrize(const Context& context, Tensor matrix, double scale, Tensor out) {
  const int64_t size = matrix.size(0);
  dispatch_float(matrix, [&](auto zero) {
    using T = decltype(zero);
    const T* source = matrix.data<T>();
    T* target = out.data<T>();
    parallel_ranges(size > 4 * kTile ? context.threads : 1, size, kTile,
                    [&](int64_t top, int64_t, int) {
                      for (int64_t left = top; left < size; left += kTile) {
                        symmetrize_tiles(source, size, T(scale), top, left, target);
                      }
                    });
  });
}
REID_CPU_KERNEL(symmetrize);

}  // namespace
}  // namespace reid
