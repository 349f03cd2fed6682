// Scores each query from the ranks of its true matches, without ordering its whole gallery.
#include <algorithm>
#include <limits>
#include <vector>

#include "cpu/parallel.h"
#include "cpu/radix_sort.h"
#include "cpu/rows.h"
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
  RowRanker(Images gallery, int64_t size)
      : gallery_(gallery), size_(size), found_(new int32_t[size]) {}

  // The ranks of a query's matches, ascending from 1.
  const std::vector<int32_t>& rank(const T* row, int32_t label, int32_t camera) {
    const int64_t same = select<int32_t>(0, size_, found_.get(),
                                         [&](auto at) { return at(gallery_.labels) == label; });
    own_.assign(found_.get(), found_.get() + same);
    T last = -kInfinity<T>;
    for (int32_t image : own_) {
      if (gallery_.cameras[image] != camera) last = std::max(last, row[image]);
    }
    ranks_.clear();
    if (last == -kInfinity<T>) return ranks_;
    gather_rivals(row, last, camera);
    matches_.size() <= kMostCounted ? count_those_ahead() : sort_rivals();
    return ranks_;
  }

 private:
  // Up to this many matches, a pass over the rivals for each is quicker than one sort.
  static constexpr size_t kMostCounted = 24 * kLanes<T>;

  // The distances that are no greater than the last match's, and the matches' places among them.
  void gather_rivals(const T* row, T last, int32_t camera) {
    const int32_t* const found = found_.get();
    const int64_t count =
        select<T>(0, size_, found_.get(), [&](auto at) { return at(row) <= last; });
    rivals_.resize(count);
    for (int64_t i = 0; i < count; ++i) rivals_[i] = row[found[i]];
    matches_.clear();
    const bool is_dense = int64_t(own_.size()) * 32 > count;
    const int32_t* place = found;
    for (int32_t image : own_) {
      if (row[image] > last) continue;
      place = is_dense ? std::find(place, found + count, image)
                       : std::lower_bound(place, found + count, image);
      if (gallery_.cameras[image] == camera) {
        rivals_[place - found] = kInfinity<T>;
      } else {
        matches_.push_back(place - found);
      }
    }
  }

  void count_those_ahead() {
    const T* const rivals = rivals_.data();
    for (int32_t place : matches_) {
      const T own = rivals[place];
      int32_t rank = 1;
      for (int64_t i = 0; i < place; ++i) rank += rivals[i] <= own;
      for (int64_t i = place, end = rivals_.size(); i < end; ++i) rank += rivals[i] < own;
      ranks_.push_back(rank);
    }
    std::sort(ranks_.begin(), ranks_.end());
  }

  void sort_rivals() {
    entries_.resize(rivals_.size());
    for (size_t i = 0; i < rivals_.size(); ++i) entries_[i] = {ordered_bits(rivals_[i]), 0};
    for (int32_t place : matches_) entries_[place].is_match = 1;
    radix_sort(entries_, spare_, [](const Entry& entry) { return entry.bits; });
    ranks_.resize(matches_.size());
    for (size_t i = 0, hits = 0; hits < ranks_.size(); hits += entries_[i++].is_match) {
      ranks_[hits] = i + 1;
    }
  }

  struct Entry {
    decltype(ordered_bits(T{})) bits;
    int32_t is_match;
  };

  Images gallery_;
  int64_t size_;
  std::unique_ptr<int32_t[]> found_;
  std::vector<int32_t> own_, matches_, ranks_;
  std::vector<T> rivals_;
  std::vector<Entry> entries_, spare_;
};

// A row of the (Q, 3) float64 result.
struct Scores {
  double first_rank, average_precision, inverse_penalty;
};

Scores score(const std::vector<int32_t>& ranks, bool trapezoid) {
  constexpr double kNone = std::numeric_limits<double>::quiet_NaN();
  if (ranks.empty()) return {0, kNone, kNone};
  double hits = 0, total = 0;
  for (int32_t rank : ranks) {
    const double precision = ++hits / rank;
    total += trapezoid ? (precision + (rank > 1 ? (hits - 1) / (rank - 1) : 1)) / 2 : precision;
  }
  return {double(ranks[0]), total / hits, hits / ranks.back()};
}

// See reference/rank_matches.py.
void rank_matches(const Context& context, Tensor distances, Tensor query_labels,
                  Tensor gallery_labels, Tensor query_cameras, Tensor gallery_cameras,
                  bool trapezoid, Tensor scores, Tensor retrieved) {
  const int64_t size = distances.size(1), top = retrieved.size(1);
  const Images queries{query_labels.data<int32_t>(), query_cameras.data<int32_t>()};
  const Images gallery{gallery_labels.data<int32_t>(), gallery_cameras.data<int32_t>()};
  Scores* const results = reinterpret_cast<Scores*>(scores.data<double>());
  const int64_t grain =
      std::max<int64_t>(kElementsPerTask / (size + 64),
                        std::min<int64_t>(16, distances.size(0) / (2 * context.threads)));
  dispatch_float(distances, [&](auto zero) {
    using T = decltype(zero);
    parallel_ranges(
        context.threads, distances.size(0), grain, [&](int64_t begin, int64_t end, int) {
          RowRanker<T> ranker(gallery, size);
          std::vector<T> least;
          for (int64_t query = begin; query < end; ++query) {
            const T* row = distances.data<T>() + query * size;
            if (sum_of(Lanes{}, size, [=](int64_t i) { return nan_unless_finite(row[i]); }) != 0) {
              results[query] = {-1, 0, 0};
              continue;
            }
            const int32_t label = queries.labels[query], camera = queries.cameras[query];
            results[query] = score(ranker.rank(row, label, camera), trapezoid);
            if (top == 0) continue;
            least.assign(top, kInfinity<T>);
            Nearest<T> nearest{least.data(), retrieved.data<int64_t>() + query * top, top};
            std::fill_n(nearest.indices, top, -1);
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
