// Indices sorted by a small key, by counting.
#pragma once

#include <vector>

namespace reid {

class Buckets {
 public:
  // Puts each index below `items` into bucket key(index), in ascending order.
  template <class Key>
  void fill(int items, int buckets, Key key) {
    ends_.assign(buckets + 2, 0);
    items_.resize(items);
    for (int item = 0; item < items; ++item) ++ends_[key(item) + 2];
    for (int bucket = 2; bucket < buckets + 2; ++bucket) ends_[bucket] += ends_[bucket - 1];
    for (int item = 0; item < items; ++item) items_[ends_[key(item) + 1]++] = item;
  }

  const int* items(int bucket) const { return items_.data() + ends_[bucket]; }
  int size(int bucket) const { return ends_[bucket + 1] - ends_[bucket]; }

 private:
  std::vector<int> ends_, items_;
};

}  // namespace reid
