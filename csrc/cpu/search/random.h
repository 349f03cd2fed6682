// A generator that gives the same numbers with every compiler, which <random>'s shuffles do not.
#pragma once

#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

namespace reid {

// The SplitMix64 finaliser.
inline uint64_t scramble(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9u;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebu;
  return bits ^ (bits >> 31);
}

inline float unit_interval(uint64_t bits) { return static_cast<float>(bits >> 40) / (1 << 24); }

class Random {
 public:
  explicit Random(uint64_t seed) : state_(scramble(seed)) {}

  uint64_t bits() { return scramble(state_ += 0x9e3779b97f4a7c15u); }
  int below(size_t bound) { return static_cast<int>((bits() >> 32) * bound >> 32); }
  float uniform() { return unit_interval(bits()); }

  template <class T>
  void shuffle(std::vector<T>& items) {
    for (size_t left = items.size(); left > 1; --left)
      std::swap(items[left - 1], items[below(left)]);
  }

  std::vector<int> permutation(int count) {
    std::vector<int> order(count);
    std::iota(order.begin(), order.end(), 0);
    shuffle(order);
    return order;
  }

 private:
  uint64_t state_;
};

}  // namespace reid
