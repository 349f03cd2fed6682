// The one numbering of a partition that does not depend on how it was found.
#pragma once

#include <vector>

namespace reid {

// Numbers identities from 0, by first appearance, and returns their count. They are below `bound`.
template <class Identity>
int renumber_identities(Identity* own, size_t size, size_t bound) {
  std::vector<int> number(bound, -1);
  int count = 0;
  for (const Identity* end = own + size; own != end; ++own) {
    *own = number[*own] < 0 ? number[*own] = count++ : number[*own];
  }
  return count;
}

}  // namespace reid
