// Takes the best of two partitions. Identities that share an observation form regions that cover
// the same observations in both, so each region can come from whichever partition scores more.
#pragma once

#include <numeric>
#include <vector>

namespace reid {

class Crossover {
 public:
  // Starts over, with identities numbered below `count` in each partition.
  void reset(int count) {
    count_ = count;
    parent_.resize(2 * count);
    std::iota(parent_.begin(), parent_.end(), 0);
    advantage_.assign(2 * count, 0);
  }

  // Call this for every observation, before any `add`.
  void link(int ours, int theirs) { parent_[region(count_ + theirs)] = region(ours); }

  void add_ours(int identity, double value) { advantage_[region(identity)] -= value; }
  void add_theirs(int identity, double value) { advantage_[region(count_ + identity)] += value; }

  // By how much their partition wins in an identity's region.
  double lead_of_theirs(int identity) { return advantage_[region(count_ + identity)]; }

 private:
  int region(int node) {
    while (parent_[node] != node) node = parent_[node] = parent_[parent_[node]];
    return node;
  }

  int count_ = 0;
  std::vector<int> parent_;
  std::vector<double> advantage_;
};

}  // namespace reid
