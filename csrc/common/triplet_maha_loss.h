// What surrounds the matrix products of the Mahalanobis triplet loss.
// With u = n - p, v = 2a - p - n and S the symmetric part of M, the gap d(a, p) - d(a, n) is u'Sv.
#pragma once

#include "common/triplet_hinge.h"

namespace reid {
namespace {

// The derivative of the loss by a triplet's gap: a row of a (B, 2) tensor. The two differ during
// the warm-up, when the embeddings follow the Euclidean gap.
template <class T>
struct Slopes {
  T metric, embeddings;
};

template <class T>
Slopes<T>* slopes_of(const Tensor& tensor) {
  return reinterpret_cast<Slopes<T>*>(tensor.data<T>());
}

template <class T>
struct Triplets {
  const T *anchor, *positive, *negative;

  Triplets(const Tensor& a, const Tensor& p, const Tensor& n)
      : anchor(a.data<T>()), positive(p.data<T>()), negative(n.data<T>()) {}
  REID_SHARED T u(int64_t at) const { return negative[at] - positive[at]; }
  REID_SHARED T v(int64_t at) const {
    return (anchor[at] - positive[at]) + (anchor[at] - negative[at]);
  }
};

template <class T>
struct Differences {
  Triplets<T> triplets;
  int64_t width;
  const int64_t* rows;
  int64_t* slots;
  const Slopes<T>* slopes;
  const T* grad;
  bool scale_u;
  T *u, *v;

  template <class Team>
  REID_ROW void operator()(Team team, int64_t slot) const {
    const int64_t row = rows ? rows[slot] : slot, from = row * width;
    if (slots && team.owns(0)) slots[row] = slot;
    const T v_scale = slopes ? slopes[row].metric * *grad : 1, u_scale = scale_u ? v_scale : 1;
    T *u_row = u + slot * width, *v_row = v + slot * width;
    team.each(width, [=, in = triplets](int64_t k) {
      const T u_value = in.u(from + k), v_value = in.v(from + k);
      u_row[k] = u_scale * u_value;
      v_row[k] = v_scale * v_value;
    });
  }
};

// Writes v and then u for the listed rows, or for all, and notes in `slots` where each row went.
// Given slopes, it multiplies v by the gradient that reaches the gap. If `swapped`, it multiplies
// both, and u comes first.
void triplet_differences(const Context& context, Tensor anchor, Tensor positive, Tensor negative,
                         Tensor rows, Tensor slots, Tensor slopes, Tensor grad, bool swapped,
                         Tensor differences) {
  const int64_t count = differences.size(0) / 2, width = differences.size(1);
  dispatch_float(anchor, [&](auto zero) {
    using T = decltype(zero);
    T *first = differences.data<T>(), *second = first + count * width;
    for_rows(context, count, width,
             Differences<T>{{anchor, positive, negative},
                            width,
                            rows.data<int64_t>(),
                            slots.data<int64_t>(),
                            slopes_of<T>(slopes),
                            grad.data<T>(),
                            swapped,
                            swapped ? first : second,
                            swapped ? second : first});
  });
}

template <class T>
struct Gaps {
  const T *left, *right, *u, *v;
  int64_t width;
  const bool* euclidean;
  T margin, share;
  Tally* tallies;
  Slopes<T>* slopes;

  template <class Team>
  REID_ROW T dot(Team team, const T* x, const T* y) const {
    const T value = sum_of(team, width, [=](int64_t k) { return x[k] * y[k]; });
    return value + nan_unless_finite(value);
  }

  REID_SHARED T slope(T gap) const {
    return (is_active(gap, margin) ? share : 0) + nan_unless_finite(gap);
  }

  template <class Team>
  REID_ROW void operator()(Team team, int64_t row) const {
    const int64_t at = row * width;
    const T learnt = dot(team, left + at, right + at);
    T gap = learnt;
    if (euclidean && *euclidean) gap = dot(team, u + at, v + at) + nan_unless_finite(learnt);
    if (!team.owns(0)) return;
    Tally tally{};
    add_triplet(tally, gap, margin);
    tallies[row] = tally;
    slopes[row] = {slope(learnt), slope(gap)};
  }
};

// The hinge on each gap, or on u . v during the warm-up. `differences` holds v and then u;
// `products` holds Sv, or else Lv and then Lu. `share` is 1 / B.
void triplet_gaps(const Context& context, Tensor differences, Tensor products, Tensor euclidean,
                  double margin, double share, Tensor tallies, Tensor slopes) {
  const int64_t count = tallies.size(0), width = differences.size(1);
  dispatch_float(products, [&](auto zero) {
    using T = decltype(zero);
    const T *v = differences.data<T>(), *u = v + count * width, *right = products.data<T>();
    const T* left = products.size(0) > count ? right + count * width : u;
    for_rows(context, count, width,
             Gaps<T>{left, right, u, v, width, euclidean.data<bool>(), T(margin), T(share),
                     tallies_of(tallies), slopes_of<T>(slopes)});
  });
}

template <class T>
struct Gradients {
  Triplets<T> triplets;
  int64_t width;
  const T *s_v, *s_u;
  bool s_v_by_slot;
  const int64_t* slots;
  const Slopes<T>* slopes;
  const T* grad;
  const bool* euclidean;
  T *to_anchor, *to_positive, *to_negative;

  template <class Team>
  REID_ROW void operator()(Team team, int64_t row) const {
    const int64_t at = row * width;
    const T slope = slopes[row].embeddings, scale = slope * *grad;
    auto write = [=, a = to_anchor + at, p = to_positive + at, n = to_negative + at](
                     int64_t k, T by_u, T by_v) {
      a[k] = scale * (2 * by_v);
      p[k] = scale * (-by_u - by_v);
      n[k] = scale * (by_u - by_v);
    };
    if (slope == 0) {
      team.each(width, [=](int64_t k) { write(k, 0, 0); });
    } else if (euclidean && *euclidean) {
      team.each(width, [=, in = triplets](int64_t k) { write(k, in.v(at + k), in.u(at + k)); });
    } else {
      const int64_t packed = slots ? slots[row] * width : at;
      const T *by_u = s_v + (s_v_by_slot ? packed : at), *by_v = s_u + packed;
      team.each(width, [=](int64_t k) { write(k, by_u[k], by_v[k]); });
    }
  }
};

// The embeddings' gradients, from Sv and Su, which are the gap's derivatives by u and v.
// `by_slot` holds the active rows' Su. Their Sv comes before it, unless `by_row` has every row's.
void triplet_gradients(const Context& context, Tensor anchor, Tensor positive, Tensor negative,
                       Tensor by_slot, Tensor by_row, Tensor slots, Tensor slopes, Tensor grad,
                       Tensor euclidean, Tensor to_anchor, Tensor to_positive, Tensor to_negative) {
  dispatch_float(anchor, [&](auto zero) {
    using T = decltype(zero);
    const T* packed = by_slot.data<T>();
    for_rows(context, anchor.size(0), anchor.size(1),
             Gradients<T>{{anchor, positive, negative},
                          anchor.size(1),
                          by_row ? by_row.data<T>() : packed,
                          by_row ? packed : packed + by_slot.numel() / 2,
                          !by_row,
                          slots.data<int64_t>(),
                          slopes_of<T>(slopes),
                          grad.data<T>(),
                          euclidean.data<bool>(),
                          to_anchor.data<T>(),
                          to_positive.data<T>(),
                          to_negative.data<T>()});
  });
}

}  // namespace
}  // namespace reid
