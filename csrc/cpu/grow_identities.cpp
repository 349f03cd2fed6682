// Merges a site's tracks into ever larger groups, under a bar that falls step by step.
#include <limits>
#include <tuple>

#include "cpu/parallel.h"
#include "cpu/search/random.h"
#include "cpu/site/groups.h"

namespace reid {
namespace {

constexpr float kNever = -std::numeric_limits<float>::infinity();
// A group's crowd is the mean look of its rivals after the first, down to this rank.
constexpr int kCrowdRank = 5;
// A pair is judged against its own crowds by this share, and against the site's mean by the rest.
// Else a person with many tracks would be their own crowd.
constexpr float kOwnCrowd = 0.85f;
// Nats for each e-fold of the mean weight: of two tracks that look the same, the longer wins.
constexpr float kTrust = 0.3f;
// A step ends when a round merges less than this share of the groups.
constexpr double kSettledShare = 0.02;
// A group's margin is that of this many of its tracks, against this many of its rivals.
constexpr size_t kMarginTracks = 8, kMarginRivals = 3;

class Growth {
 public:
  Growth(const Evidence& evidence, SiteGroups& groups, float size_cost, float tolerance,
         int threads)
      : evidence_(evidence),
        groups_(groups),
        size_cost_(size_cost),
        tolerance_(tolerance),
        threads_(threads),
        crowds_(evidence.size),
        burden_(evidence.size),
        best_odds_(evidence.size),
        looks_(evidence.size),
        margins_(evidence.size),
        measured_(evidence.size),
        slots_(threads, std::vector<int>(evidence.size, -1)) {
    rescore();
  }

  // Merges pairs whose odds pass the bar, best first and each group once. Returns their share.
  double round(float bar) {
    const size_t before = groups_.living().size();
    std::vector<std::tuple<float, int, int>> pairs;
    for (int own : groups_.living()) {
      if (best_odds_[own] <= bar) continue;
      for (const Rival& rival : groups_[own].rivals) {
        if (const float odds = odds_of(own, rival); odds > bar)
          pairs.emplace_back(-odds, own, rival.group);
      }
    }
    if (pairs.empty()) return 0;
    std::sort(pairs.begin(), pairs.end());
    std::vector<bool> taken(evidence_.size);
    for (const auto& [_, a, b] : pairs) {
      if (taken[a] || taken[b]) continue;
      taken[a] = taken[b] = true;
      groups_.merge(a, b);
    }
    groups_.list_living();
    rescore();
    return 1 - double(groups_.living().size()) / before;
  }

  // Gives each track two means over its group's tracks: how much they look like the rest of the
  // group, and by how much they fit it better than anything outside.
  void measure(float* looks, float* margins) {
    each_group([&](int own, int) {
      const std::vector<int>& tracks = groups_[own].tracks;
      if (tracks.size() == 1) return;
      if (const uint64_t now = state_of(own); std::exchange(measured_[own], now) == now) return;
      float look = 0, margin = 0, total = 0;
      for (size_t k = 0; k < tracks.size(); k += ceil_div(tracks.size(), kMarginTracks)) {
        const Fit fit = groups_.fit(tracks[k], own);
        const float weight = evidence_.weights[tracks[k]];
        look += weight * fit.look, margin += weight * (fit.total() - best_outside(tracks[k], own));
        total += weight;
      }
      for (int track : tracks) looks_[track] = look / total, margins_[track] = margin / total;
    });
    std::copy(looks_.begin(), looks_.end(), looks);
    std::copy(margins_.begin(), margins_.end(), margins);
  }

 private:
  // Changes whenever the group or one of the rivals that its margin depends on does.
  uint64_t state_of(int own) const {
    const std::vector<Rival>& rivals = groups_[own].rivals;
    uint64_t state = groups_[own].version;
    for (size_t rank = 0; rank < std::min(rivals.size(), kMarginRivals); ++rank) {
      state = scramble(state + (uint64_t(rivals[rank].group) << 32) + rivals[rank].stamp);
    }
    return state;
  }

  float best_outside(int track, int own) const {
    const std::vector<Rival>& rivals = groups_[own].rivals;
    float outside = groups_.nearest_outside(track);
    for (size_t rank = 0; rank < std::min(rivals.size(), kMarginRivals); ++rank) {
      outside = std::max(outside, groups_.fit(track, rivals[rank].group).total());
    }
    return outside;
  }

  float odds_of(int own, const Rival& rival) const {
    if (rival.blocked) return kNever;
    return rival.look + rival.travel + rival.position - (burden_[own] + burden_[rival.group]) -
           common_burden_;
  }

  template <class Body>
  void each_group(Body body) const {
    const std::vector<int>& living = groups_.living();
    const int64_t grain = std::clamp<int64_t>(living.size() / 16, 1, 128);
    parallel_ranges(threads_, living.size(), grain, [&](int64_t begin, int64_t end, int thread) {
      for (int64_t k = begin; k < end; ++k) body(living[k], thread);
    });
  }

  void rescore() {
    each_group([&](int own, int thread) {
      if (!groups_.refresh(own, slots_[thread])) return;
      const std::vector<Rival>& rivals = groups_[own].rivals;
      float crowd = 0;
      for (size_t rank = 1; rank < std::min<size_t>(rivals.size(), kCrowdRank); ++rank) {
        crowd += std::max(rivals[rank].look, 0.0f) / (kCrowdRank - 1);
      }
      crowds_[own] = crowd;
      const float size = groups_[own].tracks.size(), trust = groups_[own].weight / size;
      burden_[own] = kOwnCrowd * crowd / 2 + size_cost_ * std::log(size) - kTrust * std::log(trust);
    });
    double crowds = 0;
    for (int own : groups_.living()) crowds += crowds_[own];
    common_burden_ = (1 - kOwnCrowd) * crowds / groups_.living().size();
    each_group([&](int own, int) {
      float best = kNever;
      for (Rival& rival : groups_[own].rivals) {
        if (!rival.judged) judge(groups_[own], rival);
        best = std::max(best, odds_of(own, rival));
      }
      best_odds_[own] = best;
    });
  }

  // One stray track must not keep two large halves of a person apart, so a little clash passes.
  void judge(const SiteGroup& group, Rival& rival) const {
    const SiteGroup *light = &group, *heavy = &groups_[rival.group];
    if (std::pair(light->weight, light) > std::pair(heavy->weight, heavy)) std::swap(light, heavy);
    float allowance = tolerance_ * light->weight;
    rival.judged = true;
    rival.blocked = std::any_of(light->tracks.begin(), light->tracks.end(), [&](int track) {
      return evidence_.clashes(track, heavy->members()) &&
             (allowance -= evidence_.weights[track]) < 0;
    });
    if (!rival.blocked) rival.travel = evidence_.travel(light->members(), heavy->members());
  }

  const Evidence& evidence_;
  SiteGroups& groups_;
  float size_cost_, tolerance_, common_burden_ = 0;
  int threads_;
  std::vector<float> crowds_, burden_, best_odds_, looks_, margins_;
  std::vector<uint64_t> measured_;
  std::vector<std::vector<int>> slots_;
};

// `identities` and `neighbours` are those of SiteGroups.
// `tolerance` is the share of a group's weight that may clash with the group that it joins.
// `history`, `looks` and `margins` are (bars, tracks), and get the state after each bar.
void grow_identities(const Context& context, REID_EVIDENCE_PARAMETERS, Tensor identities,
                     Tensor neighbours, Tensor bars, double size_cost, double tolerance,
                     Tensor history, Tensor looks, Tensor margins) {
  const Evidence evidence(REID_EVIDENCE_ARGUMENTS);
  SiteGroups groups(evidence, identities.data<int>(), neighbours.data<int>(), neighbours.size(1));
  Growth growth(evidence, groups, size_cost, tolerance, evidence.size > 500 ? context.threads : 1);
  const size_t size = evidence.size;
  for (int64_t step = 0; step < bars.size(0); ++step) {
    const bool is_last = step + 1 == bars.size(0);
    do {
      context.report(double(step) / bars.size(0));
    } while (growth.round(bars.data<double>()[step]) > (is_last ? 0 : kSettledShare));
    std::copy_n(groups.of_track().begin(), size, history.data<int>() + step * size);
    growth.measure(looks.data<float>() + step * size, margins.data<float>() + step * size);
  }
}
REID_CPU_KERNEL(grow_identities);

}  // namespace
}  // namespace reid
