// Average linkage under the camera rule: the open-set search's starting point.
#pragma once

#include <queue>
#include <vector>

#include "cpu/search/candidate_graph.h"
#include "cpu/search/network.h"
#include "cpu/search/random.h"

namespace reid {
inline namespace REID_ISA {

class Linkage {
 public:
  explicit Linkage(const Network& network)
      : network_(network),
        clusters_(network.size),
        groups_(network.size),
        identity_(network.size),
        version_(network.size),
        next_version_(network.size) {
    for (int i = 0; i < network.size; ++i) {
      clusters_[i].members = {identity_[i] = version_[i] = i};
      groups_[i] = network.group(clusters_[i].members.data(), 1, nullptr);
    }
  }

  const std::vector<int>& identities() const { return identity_; }

  // Merges along `links`, sorted best first. A link is scored again only when its turn comes.
  void follow(const std::vector<Link>& links) {
    struct Rescored {
      Link link;
      uint64_t state;
      bool operator<(const Rescored& other) const {
        return link.gain != other.link.gain ? link.gain < other.link.gain : state > other.state;
      }
    };
    std::priority_queue<Rescored> waiting;
    // Many links join the same two clusters; remembering the last few states scores them once.
    std::vector<uint64_t> scored(2 * network_.size + 1);
    auto consider = [&](Link link, uint64_t state_when_scored) {
      const int a = identity_[link.a], b = identity_[link.b];
      if (a == b) return;
      const uint64_t now = state(version_[a], version_[b]);
      if (now == state_when_scored) return merge(a, b);
      if (std::exchange(scored[scramble(now) % scored.size()], now) == now) return;
      link.gain = average_gain(a, b);
      if (link.gain > 0) waiting.push({link, now});
    };
    for (size_t next = 0; next < links.size() || !waiting.empty();) {
      if (next < links.size() && (waiting.empty() || links[next].gain > waiting.top().link.gain)) {
        const Link link = links[next++];
        consider(link, state(link.a, link.b));
      } else {
        const Rescored top = waiting.top();
        waiting.pop();
        consider(top.link, top.state);
      }
    }
  }

  // Where ties or hubs filled the candidate lists, clusters that belong together may have no link.
  // So each crowded cluster scores as many of the others as `budget` allows, and joins the best.
  void join_crowded(const CandidateGraph& graph, double budget) {
    std::vector<int> crowded;
    for (int i = 0; i < network_.size; ++i) {
      const std::vector<int>& members = clusters_[i].members;
      auto is_crowded = [&](int member) { return graph.crowded(member); };
      if (std::any_of(members.begin(), members.end(), is_crowded)) crowded.push_back(i);
    }
    Random random(0);
    for (size_t before = 0; crowded.size() > 1 && crowded.size() != before; budget /= 2) {
      before = crowded.size();
      random.shuffle(crowded);
      const double allowance = budget / (4 * before) + 500;
      for (size_t k = 0; k < crowded.size();) {
        const size_t other = best_partner(crowded, k, allowance);
        if (other == k) {
          ++k;
          continue;
        }
        merge(crowded[k], crowded[other]);
        if (clusters_[crowded[k]].members.empty()) crowded[k] = crowded[other];
        crowded[other] = crowded.back();
        crowded.pop_back();
      }
    }
  }

 private:
  struct Cluster {
    std::vector<int> members;
    std::vector<float> sum;
  };

  static uint64_t state(uint64_t a, uint64_t b) { return std::min(a, b) << 32 | std::max(a, b); }

  float average_gain(int a, int b) {
    return network_.gain(groups_[a], groups_[b], work_) /
           (float(groups_[a].size) * groups_[b].size);
  }

  size_t best_partner(const std::vector<int>& clusters, size_t own, double allowance) {
    const double until = work_ + allowance;
    size_t best = own;
    float best_gain = 0;
    for (size_t other = own + 1; work_ < until; ++other) {
      if (other == clusters.size()) other = 0;
      if (other == own) break;
      const float gain = average_gain(clusters[own], clusters[other]);
      if (gain > best_gain) best = other, best_gain = gain;
    }
    return best;
  }

  void merge(int a, int b) {
    if (groups_[a].size < groups_[b].size) std::swap(a, b);
    Cluster& kept = clusters_[a];
    Group& group = groups_[a];
    const Group added = groups_[b];
    for (int member : clusters_[b].members) identity_[member] = a;
    kept.members.insert(kept.members.end(), added.members, added.members + added.size);
    std::inplace_merge(kept.members.begin(), kept.members.end() - added.size, kept.members.end());
    kept.sum.resize(network_.sum_width());
    if (network_.offsets) network_.add(group.sum, added.sum, kept.sum.data());
    group = {kept.members.data(), group.size + added.size, group.bands | added.bands,
             kept.sum.data(), group.offset + added.offset};
    clusters_[b] = Cluster();
    version_[a] = next_version_++;
  }

  Network network_;
  std::vector<Cluster> clusters_;
  std::vector<Group> groups_;
  std::vector<int> identity_, version_;
  int next_version_;
  int64_t work_ = 0;
};

}  // namespace REID_ISA
}  // namespace reid
