// Guards as the extension keeps them. frameworks/guards/steps.py defines them.
#pragma once

#include <utility>
#include <vector>

#include "common.h"

namespace guards {

constexpr int kStepsAhead = 24;

enum Fetch { kRoot, kFixed, kRead, kItem, kIndex, kCall, kAttributes, kDescriptor, kOfFunction, kRemembered };
enum Test { kIs, kEqual, kAlias, kObject, kLength, kKeys, kNames };

// The objects are borrowed from `Guards::owned`.
struct Step {
  uint8_t fetch, test;
  bool is_distinct;    // whether it must find an object that no other such step has
  int parent, number;  // `number` is the key of a root or an index
  int size;            // the expected length, or the step that an alias must equal
  int entries, end;    // for a dict: its place in `Program::entries` and, if it is fixed, in `Program::ends`
  PyObject *key, *kind, *expected;
  union {
    descrgetfunc get;
    PyObject* (*of_function)(PyObject*);
  };
};

// A key that a dict is expected to have, and the step that wants its value, or 0.
struct Entry {
  PyObject* key;
  int step;
};

// How a dict ended when it last passed. New keys go last, so with the same size and end it has none.
struct End {
  Py_ssize_t size = -1, position;
  PyObject* key;
};

// A set of objects, by their addresses, with room for a number of them.
class Objects {
 public:
  explicit Objects(size_t room = 0) {
    size_t size = 8;
    while (size < 2 * room) size *= 2;
    table_.resize(size);
  }

  bool has(PyObject* object) const { return table_[place_of(object)]; }

  // Whether it is new.
  bool add(PyObject* object) { return !std::exchange(table_[place_of(object)], object); }

 private:
  size_t place_of(PyObject* object) const {
    const size_t mask = table_.size() - 1;
    size_t at = (reinterpret_cast<uintptr_t>(object) * 0x9E3779B97F4A7C15ull >> 32) & mask;
    while (table_[at] && table_[at] != object) at = (at + 1) & mask;
    return at;
  }

  std::vector<PyObject*> table_;
};

struct Program {
  std::vector<Step> steps;
  std::vector<Entry> entries;
  mutable std::vector<End> ends;
  mutable std::vector<const void*> hints;  // where each step's value was the last time, which is never read through
  std::vector<Py_ssize_t> wanted;
  PyObject *names, *missing, *same;
  size_t distinct = 0;           // the number of steps with `is_distinct`
  Objects known;                 // for a shortcut: the objects that were found distinct, and cannot have been replaced
  uint64_t broken_promises = 0;  // for a shortcut: the count with which it holds
};

// Each is owned, since a getter may let another thread run. Those that have not been fetched are null.
struct Values : std::vector<PyObject*> {
  using vector::vector;
  ~Values() {
    for (PyObject* value : *this) Py_XDECREF(value);
  }
};

}  // namespace guards
