// The arithmetic of CADL's relaxed solver (equations 10 to 12), for scalars and vectors.
//
// An iteration first steps on every term but beta's, which gives a proposal Y. Then
// H = clip(Y - shift of the row - shift of the column). The paper takes the shifts from the sums of
// the old H; the implicit scheme solves for those of the new H, which allows a far longer step.
#pragma once

#include "common/extremes.h"

namespace reid::association {

// Rows that share one pass over a product's right factor, and skip the columns where all are 0.
constexpr int kRows = 3;

template <class V>
REID_SHARED V magnitude(V value) {
  return larger(value, -value);
}

template <class T>
struct Scheme {
  T alpha, beta, mu, step;
  T tolerance;  // of the implicit scheme's convergence
  T slack;      // by which rounding may take a similarity outside [0, 1]
  int iterations;
  int sweeps;  // Newton sweeps for the shifts; 0 is the paper's iteration
  bool partial;

  // Reads the options in the order that ops/consistent_association.py passes them.
  static Scheme of(double alpha, double beta, double mu, double step, double tolerance,
                   double slack, int64_t iterations, int64_t sweeps, bool partial) {
    return {T(alpha), T(beta),         T(mu),       T(step), T(tolerance),
            T(slack), int(iterations), int(sweeps), partial};
  }

  REID_SHARED bool accepts(T similarity) const {
    return (similarity >= -slack) & (similarity <= 1 + slack);
  }

  // The paper starts from 1/n. The implicit scheme leaves the padding out of that.
  REID_SHARED T start(int n, int rows, int columns) const {
    return T(1) / (sweeps == 0 ? n : rows > columns ? rows : columns);
  }

  REID_SHARED T loop_weight(int occupied_cameras) const {
    return occupied_cameras > 2 ? step * mu / (occupied_cameras - 2) : 0;
  }

  // The part of `propose` that is linear in H. Since relu(P - H) = max(P, H) - H, it takes in the
  // -H of every loop.
  REID_SHARED T pull(T similarity, int occupied_cameras) const {
    return step * (similarity * similarity - alpha / 2) +
           (occupied_cameras > 2 ? 1 - step * mu : 1);
  }

  // The proposal before `add_loop`.
  template <class V>
  REID_SHARED V propose(V h, V pull) const {
    return h * (pull + h * (T(1.5) * step * alpha - step * alpha * h));
  }

  // For one other camera k, with product = H[a,k] @ H[k,b].
  template <class V>
  REID_SHARED V add_loop(V proposal, V h, V product, T loop_weight) const {
    return proposal + loop_weight * larger(product, h);
  }

  template <class V>
  REID_SHARED V shift_for(V sum) const {
    return step * beta * (partial ? T(2) * sum * (sum - T(1)) * (sum - T(0.5)) : sum - T(1));
  }

  // A diagonal Newton step, halved because rows and columns move at once. `free` counts the line's
  // entries that are not clipped.
  template <class V>
  REID_SHARED V refine(V shift, V sum, V free) const {
    const V one = V{} + T(1);
    V slope = one, wanted = shift_for(sum);
    if (partial) {
      slope = sum > one ? T(6) * sum * (sum - T(1)) + T(1) : one;
      // Below 1 the penalty is not convex, and a long step would empty whole rows for good.
      wanted = sum > one ? wanted : V{};
    }
    return shift + T(0.5) * (wanted - shift) / (one + step * beta * slope * free);
  }

  // Positive where an entry still moves, for how far it has come from `start`. So a slow beginning,
  // as nearly equal similarities give, is not taken for the end.
  template <class V>
  REID_SHARED V unrest(V before, V after, T start) const {
    return magnitude(after - before) - tolerance * (magnitude(after - start) + T(0.1) * start);
  }
};

template <class V>
REID_SHARED V clip(V value) {
  return smaller(larger(value, V{}), V{} + 1);
}

// The people in each camera of one problem.
struct Counts {
  const int64_t* given;  // null for full cameras
  int cameras, n;

  REID_SHARED int operator[](int camera) const { return given ? int(given[camera]) : n; }

  REID_SHARED int occupied() const {
    int total = 0;
    for (int camera = 0; camera < cameras; ++camera) total += (*this)[camera] > 0;
    return total;
  }
};

}  // namespace reid::association
