// CADL's loss as a function of the batch's Gram matrix, on both sides of the solver.
//
// An observation is the direction of the sum of its rows' directions, so it is a weighted sum of
// rows, and the cosine of two observations is a weighted sum of Gram entries.
#pragma once

#include "common/rows.h"

namespace reid {
namespace {

// The columns of `Observations` in ops/cadl_observations.py.
struct Observations {
  const int64_t *of_row, *members, *starts;
  int64_t rows, count;

  Observations(const Tensor& of_row, const Tensor& members, const Tensor& starts)
      : of_row(of_row.data<int64_t>()),
        members(members.data<int64_t>()),
        starts(starts.data<int64_t>()),
        rows(of_row.size(0)),
        count(starts.size(0) - 1) {}

  // The sum of weight(r) * weight(q) * gram[r, q] over the rows of two observations.
  template <class T, class Weight>
  REID_SHARED T product(const T* gram, int64_t one, int64_t other, Weight weight) const {
    T sum = 0;
    for (int64_t i = starts[one]; i < starts[one + 1]; ++i) {
      const int64_t r = members[i];
      for (int64_t j = starts[other]; j < starts[other + 1]; ++j) {
        sum += weight(r) * gram[r * rows + members[j]] * weight(members[j]);
      }
    }
    return sum;
  }
};

// A zero vector has no direction: it is at right angles to everything, and gets no gradient.
template <class T>
REID_SHARED T inverse_length(T squared) {
  return squared > 0 ? 1 / std::sqrt(squared) : 0;
}

template <class T>
struct PoolingWeights {
  Observations observations;
  const T* gram;
  T* weights;

  template <class Team>
  REID_ROW void operator()(Team team, int64_t one) const {
    auto unit = [&](int64_t r) { return inverse_length(gram[r * (observations.rows + 1)]); };
    const T scale = inverse_length(observations.product(gram, one, one, unit));
    const int64_t first = observations.starts[one];
    team.each(observations.starts[one + 1] - first, [&](int64_t i) {
      const int64_t r = observations.members[first + i];
      weights[r] = scale * unit(r);
    });
  }
};

template <class T>
struct Cosines {
  Observations observations;
  const T *gram, *weights;
  T* cosines;

  template <class Team>
  REID_ROW void operator()(Team team, int64_t one) const {
    team.each(observations.count, [&](int64_t other) {
      // Both ways round take the same sum, since the solvers count on symmetry.
      const int64_t low = one < other ? one : other, high = one + other - low;
      const T value = observations.product(gram, low, high, [&](int64_t r) { return weights[r]; });
      // The loss reports a value that is not finite; the solvers must not meet one.
      cosines[one * observations.count + other] = value - value == 0 ? value : 0;
    });
  }
};

// The weight of each row in its observation, and the cosines between observations.
void cadl_cosines(const Context& context, Tensor gram, Tensor of_row, Tensor members, Tensor starts,
                  Tensor weights, Tensor cosines) {
  const Observations all(of_row, members, starts);
  dispatch_float(gram, [&](auto zero) {
    using T = decltype(zero);
    for_rows(context, all.count, 1, PoolingWeights<T>{all, gram.data<T>(), weights.data<T>()});
    for_rows(context, all.count, all.rows,
             Cosines<T>{all, gram.data<T>(), weights.data<T>(), cosines.data<T>()});
  });
}

// A = C - margin * H*, with C from equation 7.
template <class T>
REID_SHARED T handicapped(T cosine, bool same_person, T margin) {
  return (cosine + 1) / 2 - (same_person ? margin : 0);
}

// The relaxed solver's (m, m, n, n) layout, in which every camera has a seat for everyone.
struct Seating {
  const int64_t* seats;  // (m, n): an observation, or -1
  int64_t cameras, people, observations;

  Seating(const Tensor& seats, int64_t observations)
      : seats(seats.data<int64_t>()),
        cameras(seats.size(0)),
        people(seats.size(1)),
        observations(observations) {}

  REID_SHARED int64_t at(int64_t camera, int64_t person) const {
    return seats[camera * people + person];
  }
  REID_SHARED bool in_both(int64_t a, int64_t b, int64_t person) const {
    return at(a, person) >= 0 && at(b, person) >= 0;
  }
};

template <class T>
struct Blocks {
  Seating seating;
  const T* cosines;
  T margin;
  T* similarity;

  template <class Team>
  REID_ROW void operator()(Team team, int64_t row) const {
    const int64_t n = seating.people, i = row % n;
    const int64_t a = row / n / seating.cameras, b = row / n % seating.cameras;
    const bool has_i = seating.in_both(a, b, i);
    team.each(n, [&](int64_t j) {
      const bool has_j = seating.in_both(a, b, j);
      // The people whom this pair does not share take each other's seats, and nobody else's.
      T value = has_i == has_j;
      if (has_i && has_j) {
        const T cosine = cosines[seating.at(a, i) * seating.observations + seating.at(b, j)];
        value = handicapped(cosine, i == j, margin);
      }
      similarity[row * n + j] = value < 0 ? 0 : value > 1 ? 1 : value;
    });
  }
};

// The relaxed solver's input.
void cadl_blocks(const Context& context, Tensor cosines, Tensor seats, double margin,
                 Tensor similarity) {
  const Seating seating(seats, cosines.size(0));
  dispatch_float(cosines, [&](auto zero) {
    using T = decltype(zero);
    for_rows(context, seating.cameras * seats.numel(), seating.people,
             Blocks<T>{seating, cosines.data<T>(), T(margin), similarity.data<T>()});
  });
}

template <class T>
struct RelaxedErrors {
  Seating seating;
  const int64_t *cameras, *people;
  const T* association;
  T* errors;

  template <class Team>
  REID_ROW void operator()(Team team, int64_t one) const {
    const int64_t a = cameras[one], i = people[one], n = seating.people;
    team.each(seating.observations, [&](int64_t other) {
      const int64_t b = cameras[other], j = people[other];
      const bool matched = a != b && seating.in_both(a, b, i) && seating.in_both(a, b, j);
      errors[one * seating.observations + other] =
          matched ? association[((a * seating.cameras + b) * n + i) * n + j] - (i == j) : 0;
    });
  }
};

// H - H* between observations, from the relaxed solver's H.
void cadl_relaxed_errors(const Context& context, Tensor association, Tensor seats, Tensor cameras,
                         Tensor people, Tensor errors) {
  const int64_t count = errors.size(0);
  dispatch_float(errors, [&](auto zero) {
    using T = decltype(zero);
    for_rows(context, count, count,
             RelaxedErrors<T>{{seats, count},
                              cameras.data<int64_t>(),
                              people.data<int64_t>(),
                              association.data<T>(),
                              errors.data<T>()});
  });
}

template <class T>
struct CadlSlopes {
  Observations observations;
  const int64_t* people;
  const T *gram, *weights, *cosines, *errors;
  double margin, matches;
  T* slopes;
  double* figures;

  template <class Team>
  REID_ROW void operator()(Team team, int64_t r) const {
    const int64_t rows = observations.rows, count = observations.count;
    const int64_t one = observations.of_row[r];
    const T* products = gram + r * rows;
    T* slope = slopes + r * rows;
    // In double, since the rows' shares of the loss are large beside their sum.
    double loss = nan_unless_finite(products[r]), squared_error = 0;
    if (one < 0) {
      team.each(rows, [=](int64_t q) { slope[q] = loss; });
    } else {
      const T *error = errors + one * count, *cosine = cosines + one * count;
      // Equation 8 twice over: a gradient loses its part along the observation, then along the row.
      const T along_observation =
          sum_of(team, count, [=](int64_t o) { return error[o] * cosine[o]; });
      const T scale = weights[r] / (2 * matches);
      const T along_row = sum_of(team, rows, [&](int64_t q) {
        const int64_t other = observations.of_row[q];
        const T pull = other == one ? -along_observation : error[other < 0 ? one : other];
        slope[q] = other < 0 ? 0 : scale * pull * weights[q];
        return slope[q] * products[q];
      });
      if (team.owns(r)) slope[r] += loss - (products[r] > 0 ? along_row / products[r] : 0);

      // Each pair is counted by the first row of its first observation.
      if (observations.members[observations.starts[one]] == r) {
        loss += sum_of(team, count,
                       [&](int64_t o) {
                         const double score =
                             handicapped<double>(cosine[o], people[o] == people[one], margin);
                         return o > one ? error[o] * score : 0;
                       }) /
                matches;
        squared_error =
            sum_of(team, count, [=](int64_t o) { return o > one ? error[o] * error[o] : 0; });
      }
    }
    if (!team.owns(0)) return;
    figures[3 * r] = loss;
    figures[3 * r + 1] = r == 0 ? matches : 0;
    figures[3 * r + 2] = squared_error;
  }
};

// The (B, B) slopes, whose product with the embeddings is their gradient, and each row's share of
// the loss, the true matches and |H - H*|^2.
void cadl_slopes(const Context& context, Tensor gram, Tensor of_row, Tensor members, Tensor starts,
                 Tensor people, Tensor weights, Tensor cosines, Tensor errors, double margin,
                 double matches, Tensor slopes, Tensor figures) {
  const Observations all(of_row, members, starts);
  dispatch_float(gram, [&](auto zero) {
    using T = decltype(zero);
    for_rows(context, all.rows, all.rows,
             CadlSlopes<T>{all, people.data<int64_t>(), gram.data<T>(), weights.data<T>(),
                           cosines.data<T>(), errors.data<T>(), margin, matches, slopes.data<T>(),
                           figures.data<double>()});
  });
}

}  // namespace
}  // namespace reid
