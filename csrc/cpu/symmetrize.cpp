#include <cstring>

#include "common/kernel.h"
#include "cpu/parallel.h"

namespace reid {
namespace {

template <class T>
constexpr int64_t kTile = 512 / sizeof(T);

// A 4 x 4 block, held in vector registers.
template <class T>
struct Quad {
  typedef T Row __attribute__((vector_size(4 * sizeof(T))));
  Row rows[4];

  static REID_SHARED Quad load(const T* source, int64_t stride) {
    Quad quad;
    for (int k = 0; k < 4; ++k) std::memcpy(&quad.rows[k], source + k * stride, sizeof(Row));
    return quad;
  }

  REID_SHARED void store(T* target, int64_t stride) const {
    for (int k = 0; k < 4; ++k) std::memcpy(target + k * stride, &rows[k], sizeof(Row));
  }

  REID_SHARED Quad transposed() const {
    const auto& [p, q, r, s] = rows;
    const Row a{p[0], q[0], p[1], q[1]}, b{p[2], q[2], p[3], q[3]};
    const Row c{r[0], s[0], r[1], s[1]}, d{r[2], s[2], r[3], s[3]};
    return {{Row{a[0], a[1], c[0], c[1]}, Row{a[2], a[3], c[2], c[3]}, Row{b[0], b[1], d[0], d[1]},
             Row{b[2], b[3], d[2], d[3]}}};
  }
};

// Mirrors one pair of tiles through a buffer, so that the matrix is only touched along its rows.
template <class T>
void symmetrize_tiles(const T* matrix, int64_t size, T scale, int64_t top, int64_t left, T* out) {
  constexpr int64_t stride = kTile<T> + 4;
  const int64_t rows = std::min(kTile<T>, size - top), columns = std::min(kTile<T>, size - left);
  const int64_t whole_rows = rows / 4 * 4, whole_columns = columns / 4 * 4;
  T lower[kTile<T> * stride];
  for (int64_t j = 0; j < columns; ++j) {
    std::copy_n(matrix + (left + j) * size + top, rows, lower + j * stride);
  }
  for (int64_t i = 0; i < whole_rows; i += 4) {
    for (int64_t j = 0; j < whole_columns; j += 4) {
      const int64_t at = (top + i) * size + left + j;
      Quad<T> sum = Quad<T>::load(matrix + at, size);
      const Quad<T> mirrored = Quad<T>::load(lower + j * stride + i, stride).transposed();
      for (int k = 0; k < 4; ++k) sum.rows[k] = scale * (sum.rows[k] + mirrored.rows[k]);
      sum.store(out + at, size);
      sum.transposed().store(lower + j * stride + i, stride);
    }
  }
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = i < whole_rows ? whole_columns : 0; j < columns; ++j) {
      const int64_t at = (top + i) * size + left + j;
      out[at] = lower[j * stride + i] = scale * (matrix[at] + lower[j * stride + i]);
    }
  }
  for (int64_t j = 0; j < columns; ++j) {
    std::copy_n(lower + j * stride, rows, out + (left + j) * size + top);
  }
}

// out = scale * (matrix + matrix'). The two may be one tensor.
void symmetrize(const Context& context, Tensor matrix, double scale, Tensor out) {
  const int64_t size = matrix.size(0);
  dispatch_float(matrix, [&](auto zero) {
    using T = decltype(zero);
    const T* source = matrix.data<T>();
    T* target = out.data<T>();
    parallel_ranges(context.threads, size, kTile<T>, [&](int64_t top, int64_t, int) {
      for (int64_t left = top; left < size; left += kTile<T>) {
        symmetrize_tiles(source, size, T(scale), top, left, target);
      }
    });
  });
}
REID_CPU_KERNEL(symmetrize);

// Copies what lies to the right of the diagonal blocks of `panel` rows to its mirror image.
void mirror_panels(const Context& context, Tensor matrix, int64_t panel) {
  const int64_t size = matrix.size(0);
  dispatch_float(matrix, [&](auto zero) {
    using T = decltype(zero);
    constexpr int64_t tile = kTile<T>, stride = tile + 4;
    T* values = matrix.data<T>();
    require(panel % tile == 0, "a panel must be whole tiles");
    parallel_ranges(context.threads, size, tile, [&](int64_t top, int64_t bottom, int) {
      const int64_t rows = bottom - top, whole_rows = rows / 4 * 4;
      T lower[tile * stride];
      for (int64_t left = 0; left < top / panel * panel; left += tile) {
        for (int64_t j = 0; j < tile; j += 4) {
          const T* upper = values + (left + j) * size + top;
          for (int64_t i = 0; i < whole_rows; i += 4) {
            Quad<T>::load(upper + i, size).transposed().store(lower + i * stride + j, stride);
          }
          for (int64_t i = whole_rows; i < rows; ++i) {
            for (int k = 0; k < 4; ++k) lower[i * stride + j + k] = upper[k * size + i];
          }
        }
        for (int64_t i = 0; i < rows; ++i) {
          std::copy_n(lower + i * stride, tile, values + (top + i) * size + left);
        }
      }
    });
  });
}
REID_CPU_KERNEL(mirror_panels);

}  // namespace
}  // namespace reid
