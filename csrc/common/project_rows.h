// Scales, pools and centres embeddings in one pass over them.
#pragma once

#include "common/rows.h"

namespace reid {
namespace {

template <class T>
struct Project {
  const T* rows;
  int64_t width;
  const int64_t *members, *starts;
  bool unit;
  T scale;
  const T* centre;
  T *vectors, *squares;

  // Writes the source's direction, or adds it. Dividing by the largest value first keeps the
  // squares in range. Zeros, like values that are not finite, give NaN.
  template <class Team>
  REID_ROW void put_direction(Team team, const T* source, T* target, bool adds) const {
    const T largest = -least_of(team, width, T(0), [=](int64_t k) { return -std::abs(source[k]); });
    const T length = std::sqrt(sum_of(team, width, [=](int64_t k) {
      const T value = source[k] / largest;
      return value * value;
    }));
    auto direction = [=, inverse = 1 / length](int64_t k) { return source[k] / largest * inverse; };
    if (adds) return team.each(width, [=](int64_t k) { target[k] += direction(k); });
    team.each(width, [=](int64_t k) { target[k] = direction(k); });
  }

  template <class Team>
  REID_ROW void operator()(Team team, int64_t group) const {
    const int64_t first = starts ? starts[group] : group,
                  end = starts ? starts[group + 1] : group + 1;
    T* vector = vectors + group * width;
    for (int64_t i = first; i < end; ++i) {
      const T* row = rows + (members ? members[i] : i) * width;
      if (unit) {
        put_direction(team, row, vector, i > first);
      } else if (i > first) {
        team.each(width, [=, scale = scale](int64_t k) { vector[k] += scale * row[k]; });
      } else {
        team.each(width, [=, scale = scale](int64_t k) { vector[k] = scale * row[k]; });
      }
    }
    if (const T count = end - first; count > 1 && unit) {
      put_direction(team, vector, vector, false);
    } else if (count > 1) {
      team.each(width, [=](int64_t k) { vector[k] /= count; });
    }
    if (centre) team.each(width, [=, centre = centre](int64_t k) { vector[k] -= centre[k]; });
    const T total = sum_of(team, width, [=](int64_t k) { return vector[k] * vector[k]; });
    if (team.owns(0)) squares[group] = total;
  }
};

// Each vector is the mean of a group's rows times `scale`, or with `unit` the direction of their
// directions, less `centre`. `squares` gets its squared length. Group g has the rows
// members[starts[g]:starts[g + 1]]; either may be None, and then counts from 0.
void project_rows(const Context& context, Tensor rows, Tensor members, Tensor starts, bool unit,
                  double scale, Tensor centre, Tensor vectors, Tensor squares) {
  const int64_t groups = vectors.size(0), width = rows.size(1);
  const int64_t mean_size = starts && groups ? ceil_div(members.size(0), groups) : 1;
  dispatch_float(rows, [&](auto zero) {
    using T = decltype(zero);
    for_rows(context, groups, mean_size * (width + 64),
             Project<T>{rows.data<T>(), width, members.data<int64_t>(), starts.data<int64_t>(),
                        unit, T(scale), centre.data<T>(), vectors.data<T>(), squares.data<T>()});
  });
}

}  // namespace
}  // namespace reid
