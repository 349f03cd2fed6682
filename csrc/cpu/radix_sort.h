// A stable sort by a floating-point key, in time proportional to the items.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>
#include <vector>

namespace reid {

// An unsigned number that orders as the value does.
template <class T>
auto ordered_bits(T value) {
  std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t> bits;
  value += T(0);  // makes -0 equal to 0
  std::memcpy(&bits, &value, sizeof bits);
  constexpr decltype(bits) kSign = decltype(bits){1} << (8 * sizeof bits - 1);
  return bits & kSign ? ~bits : bits | kSign;
}

// Sorts by bits_of(item), an unsigned number, ascending. `spare` is working memory.
template <class Item, class BitsOf>
void radix_sort(std::vector<Item>& items, std::vector<Item>& spare, BitsOf bits_of) {
  constexpr int kBits = 11, kDigits = 1 << kBits;
  constexpr int kPasses = (8 * sizeof bits_of(items[0]) + kBits - 1) / kBits;
  uint32_t next[kPasses][kDigits] = {};
  auto digit = [&](const Item& item, int pass) {
    return bits_of(item) >> pass * kBits & (kDigits - 1);
  };
  for (const Item& item : items) {
    for (int pass = 0; pass < kPasses; ++pass) ++next[pass][digit(item, pass)];
  }
  spare.resize(items.size());
  for (int pass = 0; pass < kPasses && !items.empty(); ++pass) {
    if (next[pass][digit(items[0], pass)] == items.size()) continue;
    uint32_t total = 0;
    for (uint32_t& count : next[pass]) total += count, count = total - count;
    for (const Item& item : items) spare[next[pass][digit(item, pass)]++] = item;
    items.swap(spare);
  }
}

}  // namespace reid
