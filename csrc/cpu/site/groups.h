// A partition of a site's tracks, with each group's summed look and its nearest other groups.
#pragma once

#include <algorithm>
#include <vector>

#include "cpu/site/evidence.h"

namespace reid {
inline namespace REID_ISA {

struct Rival {
  int group;
  // The sum of both groups' versions when this was scored, and what was found then.
  int stamp = -1;
  float look = 0, position = 0;
  bool judged = false, blocked = false;
  float travel = 0;
};

struct SiteGroup {
  std::vector<int> tracks;
  std::vector<float> sum;     // of the weighted vectors
  std::vector<Rival> rivals;  // the most alike first
  float weight = 0, length = 0;
  int version = 0, heir = -1;

  Members members() const { return {tracks.data(), tracks.data() + tracks.size()}; }
};

// The log odds for one track in one group, by where they come from.
struct Fit {
  float look = 0, travel = 0, position = 0;

  float total() const { return look + travel + position; }
};

class SiteGroups {
 public:
  // `identities` are below the number of tracks. `neighbours` is (tracks, depth), and lists for
  // each track the others that look most like it, best first; -1 is an empty slot.
  SiteGroups(const Evidence& evidence, const int* identities, const int* neighbours, int depth)
      : evidence_(evidence),
        neighbours_(neighbours),
        depth_(depth),
        of_track_(identities, identities + evidence.size),
        groups_(evidence.size) {
    for (int track = 0; track < evidence.size; ++track) add(track, of_track_[track]);
    for (int track = 0; track < evidence.size; ++track) {
      for (int other : this->neighbours(track)) {
        if (of_track_[other] == of_track_[track]) continue;
        groups_[of_track_[track]].rivals.push_back({of_track_[other]});
      }
    }
    list_living();
  }

  const SiteGroup& operator[](int group) const { return groups_[group]; }
  SiteGroup& operator[](int group) { return groups_[group]; }
  const std::vector<int>& of_track() const { return of_track_; }
  const std::vector<int>& living() const { return living_; }

  Members neighbours(int track) const {
    const int* first = neighbours_ + size_t(track) * depth_;
    return {first, std::find(first, first + depth_, -1)};
  }

  void list_living() {
    living_.clear();
    for (int group = 0; group < evidence_.size; ++group) {
      if (!groups_[group].tracks.empty()) living_.push_back(group);
    }
  }

  void add(int track, int group) {
    std::vector<int>& tracks = groups_[group].tracks;
    tracks.insert(std::lower_bound(tracks.begin(), tracks.end(), track), track);
    accumulate(groups_[group], evidence_.vector(track), evidence_.weights[track],
               evidence_.weights[track]);
    of_track_[track] = group;
  }

  void remove(int track) {
    SiteGroup& group = groups_[of_track_[track]];
    group.tracks.erase(std::lower_bound(group.tracks.begin(), group.tracks.end(), track));
    accumulate(group, evidence_.vector(track), -evidence_.weights[track],
               -evidence_.weights[track]);
  }

  void merge(int a, int b) {
    if (groups_[a].tracks.size() < groups_[b].tracks.size()) std::swap(a, b);
    SiteGroup &kept = groups_[a], gone = std::move(groups_[b]);
    groups_[b] = SiteGroup();
    groups_[b].heir = a;
    for (int track : gone.tracks) of_track_[track] = a;
    const auto added =
        kept.tracks.insert(kept.tracks.end(), gone.tracks.begin(), gone.tracks.end());
    std::inplace_merge(kept.tracks.begin(), added, kept.tracks.end());
    for (const Rival& rival : gone.rivals) kept.rivals.push_back({rival.group});
    accumulate(kept, gone.sum.data(), 1, gone.weight);
  }

  // Brings a group's rivals up to date, and returns whether they changed. It writes to that list
  // alone, so threads may share the groups out. `slots` has an entry of -1 for each group.
  bool refresh(int own, std::vector<int>& slots) {
    SiteGroup& group = groups_[own];
    std::vector<Rival>& rivals = group.rivals;
    auto is_current = [&](const Rival& rival) {
      const SiteGroup& other = groups_[rival.group];
      return !other.tracks.empty() && rival.stamp == group.version + other.version;
    };
    if (!rivals.empty() && std::all_of(rivals.begin(), rivals.end(), is_current)) return false;
    const std::vector<Rival> before = std::move(rivals);
    rivals.clear();
    auto listed = [&](const Rival& rival) -> Rival& {
      if (slots[rival.group] < 0) slots[rival.group] = rivals.size(), rivals.push_back(rival);
      return rivals[slots[rival.group]];
    };
    for (Rival rival : before) {
      while (groups_[rival.group].heir >= 0) rival = {groups_[rival.group].heir};
      rival.position = 0;
      if (rival.group != own && !groups_[rival.group].tracks.empty()) listed(rival);
    }
    // Once a group has swallowed all its neighbours, only a look at everyone finds new ones.
    if (rivals.size() < std::min<size_t>(kFewestRivals, living_.size() - 1)) {
      for (int other : nearest(own)) listed({other});
    }
    for (int track : group.tracks) {
      each_link(track, [&](int other, float odds) {
        if (other != own) listed({other}).position += odds;
      });
    }
    for (Rival& rival : rivals) {
      slots[rival.group] = -1;
      if (is_current(rival)) continue;
      const SiteGroup& other = groups_[rival.group];
      rival = {rival.group, group.version + other.version, evidence_.look(cosine(group, other)),
               rival.position};
    }
    std::sort(rivals.begin(), rivals.end(), [](const Rival& a, const Rival& b) {
      return a.look != b.look ? a.look > b.look : a.group < b.group;
    });
    auto is_unlinked = [](const Rival& rival) { return rival.position <= 0; };
    const auto surplus = rivals.begin() + std::min<size_t>(rivals.size(), kMostRivals);
    rivals.erase(std::remove_if(surplus, rivals.end(), is_unlinked), rivals.end());
    return true;
  }

  float cosine(const SiteGroup& a, const SiteGroup& b) const {
    return evidence_.dot(a.sum.data(), b.sum.data()) / std::max(a.length * b.length, 1e-12f);
  }

  // How well the track fits a group, which is taken without it.
  Fit fit(int track, int candidate) const {
    const SiteGroup& group = groups_[candidate];
    const float* vector = evidence_.vector(track);
    float along = evidence_.dot(vector, group.sum.data()), square = group.length * group.length;
    if (of_track_[track] == candidate) {
      const float weight = evidence_.weights[track], own = weight * evidence_.dot(vector, vector);
      square += weight * (own - 2 * along), along -= own;
    }
    Fit result{evidence_.look(along / std::sqrt(std::max(square, 1e-12f))),
               evidence_.travel({&track, &track + 1}, group.members())};
    each_link(track,
              [&](int other, float odds) { result.position += other == candidate ? odds : 0; });
    return result;
  }

  // The look of the most alike track in another group, or 0 if that is more. Where all the track's
  // neighbours are in its group, a sample of the nearest groups stands in.
  float nearest_outside(int track) const {
    auto cosine = [&](int other) {
      return evidence_.dot(evidence_.vector(track), evidence_.vector(other));
    };
    for (int other : neighbours(track)) {
      if (of_track_[other] != of_track_[track])
        return evidence_.look(std::max(cosine(other), 0.0f));
    }
    const std::vector<Rival>& rivals = groups_[of_track_[track]].rivals;
    float best = 0;
    for (size_t rank = 0; rank < std::min(rivals.size(), kSampledRivals); ++rank) {
      const std::vector<int>& others = groups_[rivals[rank].group].tracks;
      for (size_t k = 0; k < others.size(); k += ceil_div(others.size(), kSampledTracks)) {
        best = std::max(best, cosine(others[k]));
      }
    }
    return evidence_.look(best);
  }

  // Calls visit(group, log odds) for each of the track's links.
  template <class Visit>
  void each_link(int track, Visit visit) const {
    for (int link = evidence_.link_starts[track]; link < evidence_.link_starts[track + 1]; ++link) {
      visit(of_track_[evidence_.link_partners[link]], evidence_.link_odds[link]);
    }
  }

 private:
  static constexpr size_t kFewestRivals = 5, kMostRivals = 16;
  static constexpr size_t kSampledRivals = 3, kSampledTracks = 12;

  std::vector<int> nearest(int own) const {
    std::vector<std::pair<float, int>> scored;
    for (int other : living_) {
      if (other != own) scored.emplace_back(-cosine(groups_[own], groups_[other]), other);
    }
    const size_t count = std::min(scored.size(), kMostRivals);
    std::partial_sort(scored.begin(), scored.begin() + count, scored.end());
    std::vector<int> found(count);
    for (size_t k = 0; k < count; ++k) found[k] = scored[k].second;
    return found;
  }

  void accumulate(SiteGroup& group, const float* vector, float factor, float weight) {
    group.sum.resize(evidence_.width);
    for (int d = 0; d < evidence_.width; ++d) group.sum[d] += factor * vector[d];
    group.length = std::sqrt(evidence_.dot(group.sum.data(), group.sum.data()));
    group.weight += weight, ++group.version;
  }

  const Evidence& evidence_;
  const int* neighbours_;
  int depth_;
  std::vector<int> of_track_, living_;
  std::vector<SiteGroup> groups_;
};

}  // namespace REID_ISA
}  // namespace reid
