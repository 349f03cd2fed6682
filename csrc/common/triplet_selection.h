// What surrounds the sort in triplet selection.
#pragma once

#include "common/rows.h"

namespace reid {
namespace {

template <class T>
struct SelectionKeys {
  const T *anchor, *positive, *negative;
  int64_t width;
  bool drop_misordered;
  T* keys;
  int64_t* slots;

  template <class Team>
  REID_ROW T distance(Team team, const T* x, const T* y) const {
    return sum_of(team, width, [=](int64_t k) { return (x[k] - y[k]) * (x[k] - y[k]); });
  }

  template <class Team>
  REID_ROW void operator()(Team team, int64_t row) const {
    const int64_t at = row * width;
    const T to_positive = distance(team, anchor + at, positive + at);
    const T to_negative = distance(team, anchor + at, negative + at);
    if (!team.owns(0)) return;
    const bool finite = to_positive + to_negative < kInfinity<T>;
    keys[row] = finite ? to_negative : -1;
    slots[row] = drop_misordered && finite && to_positive >= to_negative ? -1 : 0;
  }
};

// Each triplet's sort key. Its slot is -1 if it may get no gradient, and otherwise 0.
void selection_keys(const Context& context, Tensor anchor, Tensor positive, Tensor negative,
                    bool drop_misordered, Tensor keys, Tensor slots) {
  dispatch_float(anchor, [&](auto zero) {
    using T = decltype(zero);
    for_rows(
        context, anchor.size(0), anchor.size(1),
        SelectionKeys<T>{anchor.data<T>(), positive.data<T>(), negative.data<T>(), anchor.size(1),
                         drop_misordered, keys.data<T>(), slots.data<int64_t>()});
  });
}

template <class T>
struct Move {
  const T* sources[3];
  T* targets[3];
  int64_t width;
  const int64_t* origins;
  int64_t* slots;
  int64_t kept;

  template <class Team>
  REID_ROW void operator()(Team team, int64_t row) const {
    const int64_t origin = origins[row];
    if (slots && team.owns(0) && slots[origin] == 0) slots[origin] = row < kept ? row : -1;
    if (row >= kept) return;
    for (int part = 0; part < 3; ++part) {
      T* target = targets[part] + row * width;
      if (origin < 0) {
        team.each(width, [=](int64_t k) { target[k] = 0; });
      } else {
        const T* source = sources[part] + origin * width;
        team.each(width, [=](int64_t k) { target[k] = source[k]; });
      }
    }
  }
};

// Fills row i of each target from row origins[i] of its source, or with zeros where that is -1.
// Given `slots`, it makes them the origins of the way back. Half precision comes as int16.
void selection_move(const Context& context, Tensor anchor, Tensor positive, Tensor negative,
                    Tensor origins, Tensor slots, Tensor to_anchor, Tensor to_positive,
                    Tensor to_negative) {
  auto move = [&](auto zero) {
    using T = decltype(zero);
    for_rows(context, origins.size(0), anchor.size(1),
             Move<T>{{anchor.data<T>(), positive.data<T>(), negative.data<T>()},
                     {to_anchor.data<T>(), to_positive.data<T>(), to_negative.data<T>()},
                     anchor.size(1),
                     origins.data<int64_t>(),
                     slots.data<int64_t>(),
                     to_anchor.size(0)});
  };
  anchor.holds<int16_t>() ? move(int16_t{}) : dispatch_float(anchor, move);
}

}  // namespace
}  // namespace reid
