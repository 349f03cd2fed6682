// The two dense steps of k-reciprocal re-ranking: neighbour lists, and the Jaccard term.
#include <algorithm>
#include <vector>

#include "cpu/parallel.h"
#include "cpu/selection.h"
#include "cpu/simd.h"

namespace reid {
namespace {

template <class T>
struct Neighbours {
  T* distances;
  int64_t* indices;
  T* farthest;
  int64_t count;

  Nearest<T> of(int64_t image) const {
    return {distances + image * count, indices + image * count, count};
  }
};

template <class T>
T greatest(const T* row, int64_t length, T floor) {
  Vector<T> lanes = broadcast(floor);
  int64_t i = 0;
  for (; i + kLanes<T> <= length; i += kLanes<T>) {
    const Vector<T> next = load(row + i);
    lanes = lanes > next ? lanes : next;
  }
  for (; i < length; ++i) floor = std::max(floor, row[i]);
  return std::max(floor, max_lanes<T>(lanes));
}

constexpr int64_t kStrip = 256;

// Offers each column of a strip to that column's image, reading the strip row by row.
template <class T>
void offer_columns(const T* strip, int64_t rows, int64_t columns, int64_t stride, int64_t first_row,
                   int64_t first_column, Neighbours<T> neighbours) {
  T limits[kStrip], farthest[kStrip];
  int32_t found[kStrip];
  for (int64_t j = 0; j < columns; ++j) limits[j] = neighbours.of(first_column + j).limit();
  std::copy_n(neighbours.farthest + first_column, columns, farthest);
  for (int64_t i = 0; i < rows; ++i) {
    const T* row = strip + i * stride;
    for (int64_t j = 0; j < columns; ++j) farthest[j] = std::max(farthest[j], row[j]);
    const int64_t count =
        select<T>(0, columns, found, [&](auto at) { return at(row) < at(limits); });
    for (int64_t k = 0; k < count; ++k) {
      Nearest<T> nearest = neighbours.of(first_column + found[k]);
      nearest.offer(row[found[k]], first_row + i);
      limits[found[k]] = nearest.limit();
    }
  }
  std::copy_n(farthest, columns, neighbours.farthest + first_column);
}

// Merges one tile of a symmetric distance matrix, from its diagonal or above it, into each image's
// nearest neighbours and greatest distance. Tiles in reading order break ties by index.
void update_neighbours(const Context& context, Tensor tile, int64_t first_row, int64_t first_column,
                       Tensor distances, Tensor indices, Tensor farthest) {
  const int64_t rows = tile.size(0), columns = tile.size(1);
  dispatch_float(tile, [&](auto zero) {
    using T = decltype(zero);
    const T* values = tile.data<T>();
    const Neighbours<T> neighbours{distances.data<T>(), indices.data<int64_t>(), farthest.data<T>(),
                                   indices.size(1)};
    parallel_ranges(context.threads, rows, 32, [&](int64_t begin, int64_t end, int) {
      for (int64_t i = begin; i < end; ++i) {
        const T* row = values + i * columns;
        neighbours.of(first_row + i).offer_row(row, columns, first_column, [](int32_t) {
          return true;
        });
        T& most = neighbours.farthest[first_row + i];
        most = greatest(row, columns, most);
      }
    });
    if (first_row == first_column) return;
    parallel_ranges(context.threads, columns, kStrip, [&](int64_t begin, int64_t end, int) {
      offer_columns(values + begin, rows, end - begin, columns, first_row, first_column + begin,
                    neighbours);
    });
  });
}
REID_CPU_KERNEL(update_neighbours);

// Subtracts `weight` times the Jaccard similarity of two encodings from each distance. Encodings
// are sparse and sum to 1: the queries' are given by row, and the gallery's by column.
void subtract_jaccard(const Context& context, Tensor distances, double weight, Tensor query_starts,
                      Tensor query_columns, Tensor query_values, Tensor column_starts,
                      Tensor column_images, Tensor column_values) {
  const int64_t size = distances.size(1);
  const int64_t *starts = query_starts.data<int64_t>(), *columns = query_columns.data<int64_t>();
  const int64_t *bounds = column_starts.data<int64_t>(), *images = column_images.data<int64_t>();
  dispatch_float(distances, [&](auto zero) {
    using T = decltype(zero);
    const T *of_query = query_values.data<T>(), *of_gallery = column_values.data<T>();
    parallel_ranges(context.threads, distances.size(0), 32, [&](int64_t begin, int64_t end, int) {
      std::vector<T> overlap(size);
      std::vector<int64_t> touched;
      for (int64_t query = begin; query < end; ++query) {
        touched.clear();
        for (int64_t i = starts[query]; i < starts[query + 1]; ++i) {
          for (int64_t j = bounds[columns[i]]; j < bounds[columns[i] + 1]; ++j) {
            if (overlap[images[j]] == 0) touched.push_back(images[j]);
            overlap[images[j]] += std::min(of_query[i], of_gallery[j]);
          }
        }
        T* row = distances.data<T>() + query * size;
        for (int64_t image : touched) {
          row[image] -= T(weight) * overlap[image] / (2 - overlap[image]);
          overlap[image] = 0;
        }
      }
    });
  });
}
REID_CPU_KERNEL(subtract_jaccard);

}  // namespace
}  // namespace reid
