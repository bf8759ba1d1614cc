// Shorter guards, which leave out what is known from dicts that have not changed. That is most of a model.
//
// A shortcut only ever says yes. Where it fails or no longer holds, the whole guards decide.
#pragma once

#include <memory>

#include "dict_watcher.h"
#include "guard_steps.h"

namespace guards {

// While a shortcut holds, the dicts that it relies on are alive, and so is all that it remembers of them.
inline bool holds(const Program& shortcut) { return shortcut.broken_promises == dict_watcher::broken_promises; }

// Those of one program. Each is made from a survey, which relies on the dicts that are as they were at the last.
class Shortcuts {
 public:
  explicit Shortcuts(size_t steps) : moves_(steps) {}

  const Program* current() const { return shortcut_ && holds(*shortcut_) ? shortcut_.get() : nullptr; }

  // For one match, during which another thread may replace it. Null if the whole guards must run.
  std::shared_ptr<const Program> take();

  // For each step, how often the whole guards have found another object than before.
  uint8_t* moves() { return moves_.data(); }

  void give_up();

  // The whole guards have passed, with values that they began to fetch at that time.
  void learn(const Program& whole, const Values& values, uint64_t began);

 private:
  static constexpr int kFewestMatches = 4, kMostMatches = 1024;

  std::shared_ptr<const Program> shortcut_;
  std::vector<uint8_t> moves_;
  uint64_t surveyed_at_ = 0;
  int interval_ = kFewestMatches, matches_left_ = kFewestMatches;
};

}  // namespace guards
