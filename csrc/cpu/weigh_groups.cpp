// Weighs some groups of a site's tracks against all the others, and changes none.
#include "cpu/parallel.h"
#include "cpu/site/groups.h"

namespace reid {
namespace {

// `odds` is (asked, others, 3). The groups are numbered without gaps, the asked ones first. A pair
// gets its look, travel and position, and a travel of minus infinity if it clashes.
void weigh_groups(const Context& context, REID_EVIDENCE_PARAMETERS, Tensor identities,
                  Tensor neighbours, Tensor odds) {
  const Evidence evidence(REID_EVIDENCE_ARGUMENTS);
  const SiteGroups groups(evidence, identities.data<int>(), neighbours.data<int>(), 0);
  const int asked = odds.size(0), others = odds.size(1);
  require(asked + others <= evidence.size, "there must be no more groups than tracks");
  parallel_ranges(context.threads, asked, 8, [&](int begin, int end, int) {
    for (int own = begin; own < end; ++own) {
      const SiteGroup& group = groups[own];
      float* row = odds.data<float>() + size_t(own) * others * 3;
      for (int k = 0; k < others; ++k) {
        const Members other = groups[asked + k].members();
        const bool clashes = std::any_of(group.tracks.begin(), group.tracks.end(),
                                         [&](int track) { return evidence.clashes(track, other); });
        row[3 * k] = evidence.look(groups.cosine(group, groups[asked + k]));
        row[3 * k + 1] = clashes ? -INFINITY : evidence.travel(group.members(), other);
        row[3 * k + 2] = 0;
      }
      for (int track : group.tracks) {
        groups.each_link(track, [&](int other, float link) {
          if (other >= asked && other < asked + others) row[3 * (other - asked) + 2] += link;
        });
      }
    }
  });
}
REID_CPU_KERNEL(weigh_groups);

}  // namespace
}  // namespace reid
