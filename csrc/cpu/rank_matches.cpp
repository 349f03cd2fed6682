// The ranks of each query's true matches, found by counting the strangers ahead of each one.
#include <algorithm>
#include <limits>
#include <vector>

#include "cpu/parallel.h"
#include "cpu/selection.h"
#include "cpu/simd.h"

namespace reid {
namespace {

struct Images {
  const int32_t* labels;
  const int32_t* cameras;
};

template <class T>
class RowRanker {
 public:
  RowRanker(Images gallery, int64_t size) : gallery_(gallery), size_(size), found_(size) {}

  // `ranks` starts as zeros.
  void rank(const T* row, int32_t label, int32_t camera, int64_t* ranks, int64_t width) {
    find_matches(row, label, camera);
    const int64_t matches = matches_.size();
    if (matches == 0) return;
    require(matches <= width, "rank_matches got too little room for the ranks");
    const T last = row[matches_.back()];
    const int64_t rivals =
        select<T>(0, size_, found_.data(), [&](auto at) { return at(row) <= last; });
    strangers_.assign(matches + 1, 0);
    for (int64_t i = 0; i < rivals; ++i) {
      const int32_t rival = found_[i];
      strangers_[matches_ahead(row[rival], rival)] += gallery_.labels[rival] != label;
    }
    for (int64_t i = 0, rank = 0; i < matches; ++i) ranks[i] = rank += strangers_[i] + 1;
  }

 private:
  void find_matches(const T* row, int32_t label, int32_t camera) {
    const int64_t same = select<int32_t>(0, size_, found_.data(),
                                         [&](auto at) { return at(gallery_.labels) == label; });
    matches_.clear();
    for (int64_t i = 0; i < same; ++i) {
      if (gallery_.cameras[found_[i]] != camera) matches_.push_back(found_[i]);
    }
    std::sort(matches_.begin(), matches_.end(),
              [&](int32_t a, int32_t b) { return row[a] < row[b] || (row[a] == row[b] && a < b); });
    // Infinities pad the distances to a power of two, so that the search needs no bounds.
    size_t padded = 2;
    while (padded <= matches_.size()) padded *= 2;
    sorted_.assign(padded, std::numeric_limits<T>::infinity());
    for (size_t i = 0; i < matches_.size(); ++i) sorted_[i] = row[matches_[i]];
  }

  int64_t matches_ahead(T distance, int32_t index) const {
    size_t ahead = 0;
    for (size_t step = sorted_.size() / 2; step > 0; step /= 2) {
      ahead += step * (sorted_[ahead + step - 1] < distance);
    }
    while (ahead < matches_.size() && sorted_[ahead] == distance && matches_[ahead] < index) {
      ++ahead;
    }
    return ahead;
  }

  Images gallery_;
  int64_t size_;
  std::vector<int32_t> found_, matches_;
  std::vector<int32_t> strangers_;  // [i]: those between matches i - 1 and i
  std::vector<T> sorted_;
};

// See reference/rank_matches.py. `ranks` starts as zeros, and `retrieved` as -1.
void rank_matches(const Context& context, Tensor distances, Tensor query_labels,
                  Tensor gallery_labels, Tensor query_cameras, Tensor gallery_cameras, Tensor ranks,
                  Tensor retrieved) {
  const int64_t size = distances.size(1), width = ranks.size(1), top = retrieved.size(1);
  const Images queries{query_labels.data<int32_t>(), query_cameras.data<int32_t>()};
  const Images gallery{gallery_labels.data<int32_t>(), gallery_cameras.data<int32_t>()};
  dispatch_float(distances, [&](auto zero) {
    using T = decltype(zero);
    parallel_ranges(context.threads, distances.size(0), 16, [&](int64_t begin, int64_t end, int) {
      RowRanker<T> ranker(gallery, size);
      std::vector<T> least;
      for (int64_t query = begin; query < end; ++query) {
        const T* row = distances.data<T>() + query * size;
        const int32_t label = queries.labels[query], camera = queries.cameras[query];
        ranker.rank(row, label, camera, ranks.data<int64_t>() + query * width, width);
        if (top == 0) continue;
        least.assign(top, std::numeric_limits<T>::infinity());
        Nearest<T> nearest{least.data(), retrieved.data<int64_t>() + query * top, top};
        nearest.offer_row(row, size, 0, [&](int32_t image) {
          return gallery.labels[image] != label || gallery.cameras[image] != camera;
        });
      }
    });
  });
}
REID_CPU_KERNEL(rank_matches);

}  // namespace
}  // namespace reid
