// The discrete solver of CADL's loss: the best-scoring association, which is the truth or beats it.
//
// People whom the same cameras saw form a complete network, and are matched consistently. Mixing
// up two people whom different cameras saw can close no loop, so each pair of cameras decides that.
#include <map>
#include <numeric>
#include <vector>

#include "cpu/search/complete.h"

namespace reid {
namespace {

// Shakes of each complete network, unless they take more work (about nanoseconds) than this.
constexpr int kSteps = 12;
constexpr int64_t kMostWork = 20'000'000;

template <class T>
class AssociationSearch {
 public:
  // The observations are in order of camera, then person.
  AssociationSearch(const T* cosines, const int64_t* cameras, const int64_t* people, int count,
                    double margin, T* errors)
      : cosines_(cosines),
        cameras_(cameras),
        people_(people),
        count_(count),
        margin_(margin),
        errors_(errors),
        network_of_(count) {}

  void run() {
    std::fill_n(errors_, int64_t(count_) * count_, 0);
    std::vector<std::vector<int>> of_person(*std::max_element(people_, people_ + count_) + 1);
    std::vector<std::vector<int>> of_camera(cameras_[count_ - 1] + 1);
    for (int one = 0; one < count_; ++one) {
      of_person[people_[one]].push_back(one);
      of_camera[cameras_[one]].push_back(one);
    }

    std::map<std::vector<int>, std::vector<std::vector<int>>> networks;
    for (const std::vector<int>& person : of_person) {
      std::vector<int> seen_by;
      for (int one : person) seen_by.push_back(cameras_[one]);
      networks[seen_by].push_back(person);
    }
    for (const auto& [seen_by, people] : networks) {
      // Two cameras have no loop either.
      const int network = seen_by.size() > 2 ? people[0][0] : -1;
      for (const auto& person : people) {
        for (int one : person) network_of_[one] = network;
      }
      if (network >= 0 && people.size() > 1) match_network(people);
    }

    for (size_t a = 0; a < of_camera.size(); ++a) {
      for (size_t b = a + 1; b < of_camera.size(); ++b) match_pair(of_camera[a], of_camera[b]);
    }
  }

 private:
  // A, less a constant that every association has equally often.
  double gain(int one, int other) const {
    return cosines_[int64_t(one) * count_ + other] / 2.0 -
           (people_[one] == people_[other] ? margin_ : 0);
  }

  T& error(int one, int other) { return errors_[int64_t(one) * count_ + other]; }
  bool matched(int one, int other) { return error(one, other) + (people_[one] == people_[other]); }

  void rematch(int one, int from, int to) {
    error(from, one) = error(one, from) -= 1;
    error(to, one) = error(one, to) += 1;
  }

  struct Change {
    int one, from, to;
  };

  // The searches work in float32, so this has the last word, and the loss is never negative.
  void apply_if_better(const std::vector<Change>& changes) {
    double gained = 0;
    for (const Change& c : changes) gained += gain(c.one, c.to) - gain(c.one, c.from);
    if (gained <= 0) return;
    for (const Change& c : changes) rematch(c.one, c.from, c.to);
  }

  void match_network(const std::vector<std::vector<int>>& people) {
    const int n = people.size(), m = people[0].size(), size = m * n;
    std::vector<int> members(size);
    for (int seat = 0; seat < size; ++seat) members[seat] = people[seat % n][seat / n];
    std::vector<float> gains;
    gains.reserve(size_t(size) * size);
    for (int one : members) {
      for (int other : members) gains.push_back(gain(one, other));
    }
    Seats truth(size);
    std::iota(truth.begin(), truth.end(), 0);

    CompleteSearch search({gains.data(), m, n}, 0);
    search.start_from(truth);
    const Seats near_truth = search.best();
    search.start();
    search.absorb(near_truth);
    for (int step = 0; step < kSteps && search.work() < kMostWork; ++step) search.step();

    std::vector<Change> changes;
    const Seats& seats = search.best();
    for (int seat = 0; seat < size; ++seat) {
      for (int later = seat + n; later < size; later += n) {
        const int own = later / n * n + seats[seat] % n;
        changes.push_back({members[seats[seat]], members[own], members[seats[later]]});
      }
    }
    apply_if_better(changes);
  }

  // One linear assignment, in which a network's people keep its matches or leave the network.
  void match_pair(const std::vector<int>& first, const std::vector<int>& second) {
    const std::vector<int> rows = also_in(first, second), columns = also_in(second, first);
    const int n = rows.size();
    auto same_network = [&](int one, int other) {
      return network_of_[one] >= 0 && network_of_[one] == network_of_[other];
    };
    auto with_first = [&](int one) { return same_network(one, rows[0]); };
    if (n < 2 || std::all_of(rows.begin(), rows.end(), with_first)) return;

    // More than all the other rows could gain.
    const float forbidden = -(2 + margin_) * n;
    Assignment assignment(n);
    std::vector<int> before(n);
    for (int i = 0; i < n; ++i) {
      for (int j = 0; j < n; ++j) {
        const bool current = matched(rows[i], columns[j]);
        if (current) before[i] = columns[j];
        const bool allowed = current || !same_network(rows[i], columns[j]);
        assignment.gains(i)[j] = allowed ? gain(rows[i], columns[j]) : forbidden;
      }
    }
    std::vector<float> prices(n);
    assignment.solve(prices.data());
    std::vector<Change> changes;
    for (int i = 0; i < n; ++i) {
      changes.push_back({rows[i], before[i], columns[assignment.column_of(i)]});
    }
    apply_if_better(changes);
  }

  // One camera's observations of the people whom another saw too.
  std::vector<int> also_in(const std::vector<int>& own, const std::vector<int>& other) const {
    std::vector<int> shared;
    std::set_intersection(own.begin(), own.end(), other.begin(), other.end(),
                          std::back_inserter(shared),
                          [&](int x, int y) { return people_[x] < people_[y]; });
    return shared;
  }

  const T* cosines_;
  const int64_t *cameras_, *people_;
  int count_;
  double margin_;
  T* errors_;
  std::vector<int> network_of_;  // by observation; -1 for people in two cameras
};

// Writes H - H* between observations.
void cadl_search(const Context&, Tensor cosines, Tensor cameras, Tensor people, double margin,
                 Tensor errors) {
  dispatch_float(cosines, [&](auto zero) {
    using T = decltype(zero);
    AssociationSearch<T>(cosines.data<T>(), cameras.data<int64_t>(), people.data<int64_t>(),
                         cosines.size(0), margin, errors.data<T>())
        .run();
  });
}
REID_CPU_KERNEL(cadl_search);

}  // namespace
}  // namespace reid
