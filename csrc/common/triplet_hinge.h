// The hinge on a triplet's gap, d(a, p) - d(a, n), and the totals of a batch.
#pragma once

#include "common/rows.h"

namespace reid {
namespace {

// What one row adds to the batch: a row of a (B, 4) float64 tensor.
struct Tally {
  double loss, triplets, active, ordered;
};

inline Tally* tallies_of(const Tensor& tensor) {
  return reinterpret_cast<Tally*>(tensor.data<double>());
}

// A NaN is active, so that it reaches the loss.
template <class T>
REID_SHARED bool is_active(T gap, T margin) {
  return !(margin + gap <= 0);
}

template <class T>
REID_SHARED bool add_triplet(Tally& tally, T gap, T margin) {
  const bool active = is_active(gap, margin);
  tally.loss += active ? margin + gap : 0;
  tally.triplets += 1;
  tally.active += active;
  tally.ordered += gap < 0;
  return active;
}

template <class T>
struct Totals {
  const Tally* tallies;
  int64_t rows;
  bool over_active;
  T *loss, *scale;
  int64_t* counts;

  template <class Team>
  REID_ROW void operator()(Team team, int64_t) const {
    const Tally* all = tallies;
    const double sum = sum_of(team, rows, [=](int64_t i) { return all[i].loss; });
    const double triplets = sum_of(team, rows, [=](int64_t i) { return all[i].triplets; });
    const double active = sum_of(team, rows, [=](int64_t i) { return all[i].active; });
    const double ordered = sum_of(team, rows, [=](int64_t i) { return all[i].ordered; });
    if (!team.owns(0)) return;
    const double terms = over_active ? active : triplets, divisor = terms > 0 ? terms : 1;
    *loss = sum / divisor;
    if (scale) *scale = 1 / divisor + nan_unless_finite(sum);
    counts[0] = triplets;
    counts[1] = active;
    counts[2] = ordered;
  }
};

// The mean loss, the counts, and optionally the derivative of the mean by one term.
inline void triplet_totals(const Context& context, Tensor tallies, bool over_active, Tensor loss,
                           Tensor counts, Tensor scale) {
  dispatch_float(loss, [&](auto zero) {
    using T = decltype(zero);
    for_one_row(context, Totals<T>{tallies_of(tallies), tallies.size(0), over_active,
                                   loss.data<T>(), scale.data<T>(), counts.data<int64_t>()});
  });
}

}  // namespace
}  // namespace reid
