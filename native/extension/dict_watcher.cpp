#include "dict_watcher.h"

#include <unordered_map>

namespace {

constexpr int kDeallocated = 5;  // PyDict_EVENT_DEALLOCATED

struct Watched {
  uint64_t changed_at;
  bool promised = false;
};

// It is never destroyed, since dicts are freed until the process ends.
auto& watched = *new std::unordered_map<PyObject*, Watched>;
uint64_t changes = 0;

int on_event(int event, PyObject* dict, PyObject*, PyObject*) {
  if (const auto found = watched.find(dict); found != watched.end()) {
    dict_watcher::broken_promises += found->second.promised;
    if (event == kDeallocated) watched.erase(found);
    else found->second = {++changes};
  }
  return 0;
}

// Negative if there is none: a process has only a few, and Python 3.13.0 does not report assignments to attributes.
int watcher() {
  static const int added = [] {
    const auto add = beyond_stable_abi<int(decltype(&on_event))>("PyDict_AddWatcher");
    const int id = add && Py_Version >> 8 != 0x030D00 ? add(on_event) : -1;
    return PyErr_Clear(), id;
  }();
  return added;
}

}  // namespace

namespace dict_watcher {

uint64_t broken_promises = 0;

bool is_on() { return watcher() >= 0; }

uint64_t now() { return changes; }

bool promise_unchanged(PyObject* dict, uint64_t since) {
  static const auto watch = beyond_stable_abi<int(int, PyObject*)>("PyDict_Watch");
  if (watch(watcher(), dict) < 0) return PyErr_Clear(), false;
  const auto [found, is_new] = watched.try_emplace(dict);
  if (is_new) found->second.changed_at = ++changes;
  const bool is_unchanged = found->second.changed_at <= since;
  found->second.promised |= is_unchanged;
  return is_unchanged;
}

}  // namespace dict_watcher
