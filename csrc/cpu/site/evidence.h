// What speaks for and against two groups of tracks being one person. docs/learning.md has the
// model.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "cpu/simd.h"

// Kernels take their arguments one by one, and those that weigh evidence begin with these.
#define REID_EVIDENCE_PARAMETERS                                                              \
  Tensor vectors, Tensor weights, Tensor cameras, Tensor times, Tensor bounds, Tensor routes, \
      Tensor edges, Tensor ratios, Tensor taught, Tensor link_starts, Tensor link_partners,   \
      Tensor link_odds, double sharpness, double return_odds
#define REID_EVIDENCE_ARGUMENTS                                                         \
  vectors, weights, cameras, times, bounds, routes, edges, ratios, taught, link_starts, \
      link_partners, link_odds, sharpness, return_odds

namespace reid {
inline namespace REID_ISA {

// Track numbers, ascending. Tracks are numbered by camera, then by start.
struct Members {
  const int *first, *last;

  const int* begin() const { return first; }
  const int* end() const { return last; }
  int64_t size() const { return last - first; }
};

// The fields are those of matching/learning/evidence.py, which describes them.
struct Evidence {
  int size, width, camera_count;
  const float *vectors, *weights;
  const int* cameras;
  const double *times, *bounds;
  const int* routes;
  const float* ratios;
  const int *taught, *link_starts, *link_partners;
  const float* link_odds;
  float sharpness, return_odds;

  Evidence(REID_EVIDENCE_PARAMETERS)
      : size(vectors.size(0)),
        width(vectors.size(1)),
        camera_count(routes.size(0)),
        vectors(vectors.data<float>()),
        weights(weights.data<float>()),
        cameras(cameras.data<int>()),
        times(times.data<double>()),
        bounds(bounds.data<double>()),
        routes(routes.data<int>()),
        ratios(ratios.data<float>()),
        taught(taught.data<int>()),
        link_starts(link_starts.data<int>()),
        link_partners(link_partners.data<int>()),
        link_odds(link_odds.data<float>()),
        sharpness(sharpness),
        return_odds(return_odds) {
    require(width % kLanes<float> == 0, "the vectors' width must be a multiple of 16");
    require(edges.size(1) == kCells - 1, "a route must have 64 cells");
    for (const double *own = edges.data<double>(), *end = own + edges.numel(); own != end;
         own += kCells - 1) {
      centres_.push_back(own[kCells / 2]);
      for (int k = 0; k < kCells - 1; ++k) edges_.push_back(own[k] - centres_.back());
      edges_.push_back(INFINITY);
    }
  }

  const float* vector(int track) const { return vectors + size_t(track) * width; }

  float dot(const float* a, const float* b) const {
    Vector<float> total = {};
    for (int d = 0; d < width; d += kLanes<float>) total += load(a + d) * load(b + d);
    return sum_lanes<float>(total);
  }

  // Fisher's transform makes a difference of cosines count alike anywhere in their range.
  float look(float cosine) const {
    cosine = std::clamp(cosine, -kTopCosine, kTopCosine);
    return sharpness * 0.5f * std::log((1 + cosine) / (1 - cosine));
  }

  // The log of the mean ratio over the pairs: one well-timed pair shows a walk from camera to
  // camera, and the others may be days apart. A track in both groups is left out of `b`.
  float travel(Members a, Members b) const {
    float total = 0, pairs = 0;
    if (a.size() + b.size() <= kMostTimedTracks) {
      for (int i : a) {
        for (int j : b) {
          if (i != j) total += ratio(i, j) + ratio(j, i), pairs += 2;
        }
      }
    }
    const float odds = pairs ? std::log(total / pairs) : 0;
    const bool is_charged = return_odds && !keeps_returning(a) && !keeps_returning(b);
    return is_charged && share_a_camera(a, b) ? odds + return_odds : odds;
  }

  // Whether the track overlaps one of `others` in its camera, or breaks the user's bounds.
  bool clashes(int track, Members others) const {
    if (times) {
      const int* next = std::upper_bound(others.first, others.last, track);
      const int* before = std::lower_bound(others.first, next, track);
      if (next != others.last && overlap(track, *next)) return true;
      if (before != others.first && overlap(before[-1], track)) return true;
    }
    for (const int* from = others.first; bounds && from != others.last;) {
      const Members run = in_camera({from, others.last}, cameras[*from]);
      if (out_of_bounds(track, run)) return true;
      from = run.last;
    }
    return false;
  }

 private:
  static constexpr int kCells = 64;
  // Copies of one picture must not count as infinitely alike.
  static constexpr float kTopCosine = 0.995f;
  // Among more tracks than this, some are well timed by chance, so their mean tells nothing.
  static constexpr int kMostTimedTracks = 32;

  double start(int track) const { return times ? times[2 * track] : 0; }
  double end(int track) const { return times ? times[2 * track + 1] : 0; }
  double gap(int i, int j) const { return std::max({start(j) - end(i), start(i) - end(j), 0.0}); }
  size_t pair_of(int i, int j) const { return size_t(cameras[i]) * camera_count + cameras[j]; }

  bool overlap(int earlier, int later) const {
    return cameras[earlier] == cameras[later] && start(later) <= end(earlier);
  }

  // How much commoner the delay from i's end to j's start is for one person than for two. A pair
  // that the table was learnt from gets the ratio without its own share.
  float ratio(int i, int j) const {
    const int route = routes[pair_of(i, j)];
    if (route < 0) return 1;
    const Vector<float> delay = broadcast<float>(start(j) - end(i) - centres_[route]);
    int cell = 0;
    for (const float *edge = &edges_[size_t(route) * kCells], *last = edge + kCells; edge != last;
         edge += kLanes<float>) {
      cell += kLanes<float> - __builtin_popcount(lanes_above(load(edge), delay));
    }
    const bool was_taught = taught[i] >= 0 && taught[i] == taught[j];
    return ratios[(size_t(route) * kCells + cell) * 2 + was_taught];
  }

  Members in_camera(Members group, int camera) const {
    auto below = [&](int bound) {
      return std::partition_point(group.first, group.last,
                                  [&](int track) { return cameras[track] < bound; });
    };
    return {below(camera), below(camera + 1)};
  }

  // Where visitors never return, staff still do. One return may be a stray track; two are not.
  bool keeps_returning(Members group) const {
    int returns = 0;
    for (int64_t k = 1; k < group.size() && returns < 2; ++k) {
      returns += cameras[group.first[k]] == cameras[group.first[k - 1]];
    }
    return returns == 2;
  }

  bool share_a_camera(Members a, Members b) const {
    if (a.size() > b.size()) std::swap(a, b);
    return std::any_of(a.first, a.last, [&](int i) {
      const Members run = in_camera(b, cameras[i]);
      return run.size() > 1 || (run.size() == 1 && *run.first != i);
    });
  }

  // `run` is of one camera. Its tracks follow each other, so only the nearest and the outermost
  // can be the first to break a bound.
  bool out_of_bounds(int track, Members run) const {
    const double* bound = bounds + 2 * pair_of(track, *run.first);
    auto breaks = [&](const int* other) {
      if (other < run.first || other >= run.last || *other == track) return false;
      return gap(track, *other) < bound[0] || gap(track, *other) > bound[1];
    };
    const int* next = std::partition_point(run.first, run.last,
                                           [&](int other) { return start(other) < start(track); });
    return breaks(run.first) || breaks(run.last - 1) || breaks(next) || breaks(next + 1) ||
           (next != run.first && breaks(next - 1));
  }

  // Each route's edges less its middle one, so that float holds them whatever the clocks' offset.
  std::vector<float> edges_;
  std::vector<double> centres_;
};

}  // namespace REID_ISA
}  // namespace reid
