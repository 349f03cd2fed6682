// Makes a site's identities free of clashes, and moves each track to the one that it fits best.
#include <numeric>

#include "cpu/parallel.h"
#include "cpu/site/groups.h"

namespace reid {
namespace {

// A track is offered the groups of this many of its neighbours, and as many of its group's rivals.
constexpr size_t kOffers = 8;
// Up to this size, a group looks more like any track the larger it is, since its noise averages
// out.
constexpr float kFullSize = 6;

struct Standing {
  Fit own, rival;
  int best = -1;      // the best other group that the track could join
  float offer = 0;    // its fit there, with the prior for the two groups' sizes
  float spacing = 0;  // between the looks of successive rivals, or NaN if there are few
};

std::vector<int>& list_offers(const SiteGroups& groups, int track, std::vector<int>& offers) {
  const int own = groups.of_track()[track];
  offers.clear();
  for (int neighbour : groups.neighbours(track)) {
    const int other = groups.of_track()[neighbour];
    if (other != own && offers.size() < kOffers) offers.push_back(other);
  }
  const std::vector<Rival>& rivals = groups[own].rivals;
  for (size_t k = 0; k < std::min(rivals.size(), kOffers); ++k) {
    if (!groups[rivals[k].group].tracks.empty()) offers.push_back(rivals[k].group);
  }
  groups.each_link(track, [&](int other, float odds) {
    if (other != own && odds > 0) offers.push_back(other);
  });
  std::sort(offers.begin(), offers.end());
  offers.erase(std::unique(offers.begin(), offers.end()), offers.end());
  return offers;
}

Standing standing_of(const Evidence& evidence, const SiteGroups& groups, int track,
                     const std::vector<int>& offers, float size_prior) {
  const int own = groups.of_track()[track], company = groups[own].tracks.size() - 1;
  Standing standing;
  if (company) standing.own = groups.fit(track, own);
  standing.rival.look = groups.nearest_outside(track);
  float top[3] = {NAN, NAN, NAN};
  for (int other : offers) {
    const Fit fit = groups.fit(track, other);
    if (fit.total() > standing.rival.total()) standing.rival = fit;
    float look = fit.look;
    for (float& kept : top) {
      if (!(look <= kept) && !std::isnan(look)) std::swap(look, kept);
    }
    const float sizes = std::min<float>(groups[other].tracks.size(), kFullSize) /
                        std::clamp<float>(company, 1, kFullSize);
    const float offer = fit.total() + size_prior * std::log(sizes);
    if (offer > standing.offer && !evidence.clashes(track, groups[other].members())) {
      standing.best = other, standing.offer = offer;
    }
  }
  // In an exponential tail, the first two gaps average 1 and 1/2 of its scale.
  standing.spacing = (top[0] - top[2]) / 1.5f;
  return standing;
}

// Builds each identity again from the tracks that fit it best. One that clashes is left alone.
void evict_clashes(const Evidence& evidence, const SiteGroups& groups, int* identities) {
  int count = 0;
  for (int own : groups.living()) {
    std::vector<std::pair<float, int>> ranked;
    for (int track : groups[own].tracks) {
      ranked.emplace_back(-evidence.weights[track] * groups.fit(track, own).total(), track);
    }
    std::sort(ranked.begin(), ranked.end());
    std::vector<int> kept;
    const int identity = count++;
    for (const auto& [_, track] : ranked) {
      const bool clashes = evidence.clashes(track, {kept.data(), kept.data() + kept.size()});
      identities[track] = clashes ? count++ : identity;
      if (!clashes) kept.insert(std::lower_bound(kept.begin(), kept.end(), track), track);
    }
  }
}

// `identities` and `neighbours` are those of SiteGroups, and `identities` is updated.
// `fits` is (tracks, 8): look, travel and position in the track's identity, the same for its best
// rival, and then the last two fields of Standing.
void settle_identities(const Context& context, REID_EVIDENCE_PARAMETERS, Tensor identities,
                       Tensor neighbours, int64_t passes, double size_prior, Tensor fits) {
  const Evidence evidence(REID_EVIDENCE_ARGUMENTS);
  const int size = evidence.size, depth = neighbours.size(1);
  const int threads = size > 500 ? context.threads : 1;
  int* identity = identities.data<int>();
  const int* near = neighbours.data<int>();
  evict_clashes(evidence, SiteGroups(evidence, identity, near, 0), identity);
  SiteGroups groups(evidence, identity, near, depth);

  std::vector<Standing> standings(size);
  std::vector<std::vector<int>> slots(threads, std::vector<int>(size, -1)), offers(threads);
  auto standing = [&](int track, int thread) {
    return standing_of(evidence, groups, track, list_offers(groups, track, offers[thread]),
                       size_prior);
  };
  auto would_move = [&](int track, const Standing& found) {
    const bool has_company = groups[groups.of_track()[track]].tracks.size() > 1;
    return has_company && found.best >= 0 && found.offer > found.own.total();
  };
  for (int64_t pass = 0;; ++pass) {
    context.report(double(pass) / (passes + 1));
    groups.list_living();
    parallel_ranges(threads, groups.living().size(), 16,
                    [&](int64_t begin, int64_t end, int thread) {
                      for (int64_t k = begin; k < end; ++k)
                        groups.refresh(groups.living()[k], slots[thread]);
                    });
    parallel_ranges(threads, size, 128, [&](int begin, int end, int thread) {
      for (int track = begin; track < end; ++track) standings[track] = standing(track, thread);
    });
    if (pass == passes) break;
    bool moved = false;
    for (int track = 0; track < size; ++track) {
      if (!would_move(track, standings[track])) continue;
      // Earlier moves may have changed either group.
      if (const Standing now = standing(track, 0); would_move(track, now)) {
        groups.remove(track), groups.add(track, now.best);
        moved = true;
      }
    }
    if (!moved) break;
  }
  std::copy_n(groups.of_track().begin(), size, identity);
  float* out = fits.data<float>();
  for (const auto& [own, rival, best, offer, spacing] : standings) {
    for (float value : {own.look, own.travel, own.position, rival.look, rival.travel,
                        rival.position, offer, spacing}) {
      *out++ = value;
    }
  }
}
REID_CPU_KERNEL(settle_identities);

}  // namespace
}  // namespace reid
