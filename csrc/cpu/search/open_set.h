// The search for networks in which anyone may be missing from any camera.
#pragma once

#include <cstdlib>
#include <vector>

#include "cpu/search/crossover.h"
#include "cpu/search/regrouping.h"

namespace reid {
inline namespace REID_ISA {
inline double knob(const char* n, double d) {
  const char* v = getenv(n);
  return v ? atof(v) : d;
}

// One chain of an iterated local search.
class OpenSetSearch {
 public:
  // `typical_gain` sets the scale of the noise that shakes a partition.
  OpenSetSearch(const Network& network, const CandidateGraph& graph, Partition start,
                float typical_gain, int threads, uint64_t seed)
      : network_(network),
        bands_(network.band[network.size - 1] + 1),
        typical_gain_(typical_gain),
        random_(seed),
        regrouping_(network, graph, threads),
        best_(std::move(start)),
        moving_(network.size),
        sum_(network.sum_width()) {}

  const Partition& best() const { return best_; }
  int64_t work() const { return work_; }

  // Descends from the best partition until no move gains, or proceed() says no.
  template <class Proceed>
  void polish(Proceed proceed) {
    for (bool changed = true; changed;) {
      changed = false;
      for (int band : random_.permutation(bands_)) {
        // An identity has several observations in one band where spans allow it.
        for (int turn = 0, turns = 1; turn < turns; ++turn) {
          if (!proceed()) return;
          turns = std::min(kMaxTurns, choose_one_each(best_, band, turn));
          changed |= regrouping_.apply(best_, moving_, work_);
        }
      }
      for (int turn = 0; turn < kMergeTurns && proceed(); ++turn) {
        choose_whole_identities(best_);
        changed |= regrouping_.apply(best_, moving_, work_);
      }
    }
  }

  // Shakes the best partition, descends, and keeps the regions that are no worse.
  bool step() {
    trial_ = best_;
    shake();
    static int sweeps = knob("SW", 2);
    for (int sweep = 0; sweep < sweeps; ++sweep) {
      bool changed = false;
      for (int band : random_.permutation(bands_)) {
        choose_one_each(trial_, band, random_.below(1 << 20));
        changed |= regrouping_.apply(trial_, moving_, work_);
      }
      choose_bands();
      changed |= regrouping_.apply(trial_, moving_, work_);
      choose_whole_identities(trial_);
      changed |= regrouping_.apply(trial_, moving_, work_);
      if (!changed) break;
    }
    return absorb(trial_);
  }

  // Takes from `other` the regions in which it is no worse. Returns whether any was better.
  bool absorb(const Partition& other) {
    const int size = network_.size;
    crossover_.reset(std::max(best_.count, other.count));
    for (int i = 0; i < size; ++i) crossover_.link(best_.identity[i], other.identity[i]);
    ours_.fill(size, best_.count, [&](int i) { return best_.identity[i]; });
    theirs_.fill(size, other.count, [&](int i) { return other.identity[i]; });
    for (int own = 0; own < best_.count; ++own) {
      crossover_.add_ours(own, value_if_new(ours_, own, other, theirs_));
    }
    for (int own = 0; own < other.count; ++own) {
      crossover_.add_theirs(own, value_if_new(theirs_, own, best_, ours_));
    }
    bool improved = false;
    for (int i = 0; i < size; ++i) {
      const double lead = crossover_.lead_of_theirs(other.identity[i]);
      if (lead >= 0) best_.identity[i] = best_.count + other.identity[i];
      improved |= lead > 1e-5 * typical_gain_;
    }
    best_.renumber(best_.count + other.count);
    work_ += 30 * size;
    return improved;
  }

 private:
  static constexpr int kMaxTurns = 8, kMergeTurns = 4;

  // An identity that the other partition has too cancels out, so it counts as 0.
  double value_if_new(const Buckets& members, int own, const Partition& other,
                      const Buckets& other_members) {
    const int *first = members.items(own), count = members.size(own), twin = other.identity[*first];
    const int* twins = other_members.items(twin);
    if (std::equal(first, first + count, twins, twins + other_members.size(twin))) return 0;
    return network_.value(first, count, sum_.data(), work_);
  }

  // Moves one of each identity's observations in a band. Returns the most that any identity has.
  int choose_one_each(const Partition& partition, int band, int turn) {
    const auto [first, last] = std::equal_range(network_.band, network_.band + network_.size, band);
    const int begin = first - network_.band, end = last - network_.band;
    std::fill(moving_.begin(), moving_.end(), false);
    tally_.assign(partition.count, 0);
    for (int i = begin; i < end; ++i) ++tally_[partition.identity[i]];
    const int most = *std::max_element(tally_.begin(), tally_.end());
    for (int& count : tally_) count = count > 1 ? turn % count : 0;
    for (int i = begin; i < end; ++i) moving_[i] = tally_[partition.identity[i]]-- == 0;
    return most;
  }

  void choose_bands() {
    const uint64_t chosen = random_.bits();
    for (int i = 0; i < network_.size; ++i) moving_[i] = chosen >> network_.band[i] & 1;
  }

  // With no identity cut, the move can only merge.
  void choose_whole_identities(const Partition& partition) {
    const uint64_t seed = random_.bits();
    for (int i = 0; i < network_.size; ++i) moving_[i] = scramble(seed + partition.identity[i]) & 1;
  }

  void shake() {
    static double p = knob("P", 0.5), nz = knob("NZ", 1), nm = knob("NM", 2);
    const float share = p * random_.uniform();
    const uint64_t seed = random_.bits();
    for (int i = 0; i < network_.size; ++i) {
      int& own = trial_.identity[i];
      if (unit_interval(scramble(seed + own)) < share) own = trial_.count + i;
    }
    trial_.renumber(trial_.count + network_.size);
    const float noise = typical_gain_ * nz * random_.uniform();
    for (int turn = 0; turn < nm; ++turn) {
      if (random_.below(2)) {
        choose_bands();
      } else {
        for (char& moves : moving_) moves = random_.below(2);
      }
      regrouping_.apply(trial_, moving_, work_, noise, random_.bits());
    }
  }

  const Network& network_;
  int bands_;
  float typical_gain_;
  Random random_;
  Regrouping regrouping_;
  Crossover crossover_;
  Partition best_, trial_;
  Buckets ours_, theirs_;
  std::vector<char> moving_;
  std::vector<int> tally_;
  std::vector<float> sum_;
  int64_t work_ = 0;
};

}  // namespace REID_ISA
}  // namespace reid
