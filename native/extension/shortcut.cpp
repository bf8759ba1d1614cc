#include "shortcut.h"

#include <algorithm>

namespace guards {
namespace {

// The first match counts as a move. A dict that is replaced more often belongs to the call, and not to the model.
constexpr int kMostMoves = 3;

bool tests_dict(const Step& step) { return step.test == kKeys || step.test == kNames; }

// An object of any other type can be given another `__class__`.
bool keeps_type(const Step& step) {
  return !step.kind || PyType_GetFlags(reinterpret_cast<PyTypeObject*>(step.kind)) & Py_TPFLAGS_IMMUTABLETYPE;
}

std::vector<bool> unchanged_dicts(const Program& whole, const Values& values, const std::vector<uint8_t>& moves, uint64_t since) {
  std::vector<bool> found(values.size());
  for (size_t at = 0; at < values.size(); ++at) {
    const Step& step = whole.steps[at];
    if (tests_dict(step)) found[at] = true;
    if (step.fetch == kItem) found[step.parent] = true;
  }
  for (size_t at = 0; at < values.size(); ++at) {
    const Step& step = whole.steps[at];
    const bool is_plain = tests_dict(step) || step.test == kObject || step.test == kIs;
    found[at] = found[at] && is_plain && step.fetch != kRoot && moves[at] <= kMostMoves && PyDict_Check(values[at]) &&
                dict_watcher::promise_unchanged(values[at], since);
  }
  return found;
}

bool is_remembered(const Step& step, const std::vector<bool>& unchanged) {
  return step.fetch == kItem && unchanged[step.parent];
}

// Whether the step would pass again, given the same object.
bool passes_for_good(const Step& step, PyObject* value, bool is_unchanged) {
  if (step.test == kEqual) return value == step.expected;
  return keeps_type(step) && (step.test == kIs || step.test == kObject || is_unchanged);
}

std::vector<bool> needed_steps(const Program& whole, const Values& values, const std::vector<bool>& unchanged) {
  std::vector<bool> needed(values.size());
  for (Py_ssize_t at : whole.wanted) needed[at] = true;
  for (size_t at = values.size(); at--;) {
    const Step& step = whole.steps[at];
    const bool remembered = is_remembered(step, unchanged);
    if (!(remembered || step.fetch == kFixed) || !passes_for_good(step, values[at], unchanged[at])) needed[at] = true;
    if (needed[at] && step.parent >= 0 && !remembered) needed[step.parent] = true;
    if (step.test == kAlias) needed[step.size] = true;
  }
  return needed;
}

std::shared_ptr<Program> shortened(const Program& whole, const Values& values, const std::vector<bool>& unchanged) {
  const std::vector<bool> needed = needed_steps(whole, values, unchanged);
  auto made = std::make_shared<Program>();
  made->names = whole.names, made->missing = whole.missing, made->same = whole.same;
  made->ends.resize(whole.ends.size()), made->known = Objects(whole.distinct);
  made->broken_promises = dict_watcher::broken_promises;
  std::vector<int> places(values.size());
  for (size_t at = 0; at < values.size(); ++at) {
    Step step = whole.steps[at];
    const bool is_known = !needed[at] || is_remembered(step, unchanged) || unchanged[at];
    if (step.is_distinct && is_known) made->known.add(values[at]), step.is_distinct = false;
    if (!needed[at]) continue;
    made->distinct += step.is_distinct;
    if (is_remembered(step, unchanged)) step.fetch = kRemembered, step.parent = -1, step.key = values[at];
    if (unchanged[at]) step.test = kIs, step.expected = values[at];
    if (step.parent >= 0) step.parent = places[step.parent];
    if (step.test == kAlias) step.size = places[step.size];
    if (tests_dict(step)) {
      const auto first = whole.entries.begin() + step.entries;
      step.entries = made->entries.size();
      made->entries.insert(made->entries.end(), first, first + step.size);
    }
    places[at] = made->steps.size();
    made->steps.push_back(step);
  }
  for (Entry& entry : made->entries) entry.step = entry.step ? places[entry.step] : 0;
  for (Py_ssize_t at : whole.wanted) made->wanted.push_back(places[at]);
  made->hints.resize(made->steps.size() + kStepsAhead);
  return made;
}

}  // namespace

std::shared_ptr<const Program> Shortcuts::take() {
  if (shortcut_ && !holds(*shortcut_)) give_up();
  return matches_left_ > 0 && --matches_left_ ? shortcut_ : nullptr;
}

void Shortcuts::give_up() {
  shortcut_.reset();
  interval_ = matches_left_ = kFewestMatches;
}

// Surveys go on, ever more seldom, since a dict that changed once may have come to rest.
void Shortcuts::learn(const Program& whole, const Values& values, uint64_t began) {
  if (matches_left_ || !dict_watcher::is_on()) return;
  shortcut_ = shortened(whole, values, unchanged_dicts(whole, values, moves_, std::min(surveyed_at_, began)));
  surveyed_at_ = dict_watcher::now();
  matches_left_ = interval_ = std::min(2 * interval_, kMostMatches);
}

}  // namespace guards
