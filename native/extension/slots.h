// Parameters, and the prebuilt argument blocks that they are written into.
#pragma once

#include <unordered_map>
#include <vector>

#include "common.h"

struct Site {
  uintptr_t node = 0;
  KernelParams params;
  std::vector<char> arguments;
  bool queued = false;
};

// One step of an expression in postfix order: 'p' for the parameter, 'c' for `constant`, or one of + - * /.
struct Term {
  char symbol;
  long long constant;
};

struct Use {
  Site* site;
  uint32_t offset;
  char code;                  // the number's type, as the struct module names it
  bool in_arguments;          // or else in the parameter struct, where the grid is
  std::vector<Term> formula;  // empty for the parameter itself. Python has shown that no step can overflow
};

struct Slot {
  Reference name;
  Reference value;  // null until it differs from what Python knows
  std::vector<Use> uses;
  bool integers_only = false, has_float32 = false, takes_buffer = false;
  long long lowest = INT64_MIN, highest = INT64_MAX;
};

// A buffer that Python has found fit for a parameter, together with the others of its binding.
struct Offer {
  Reference name, buffer, allocation;
  unsigned long long address;
};
using Binding = std::vector<Offer>;

class Slots {
 public:
  // `uses` is a list of (node, prototype, packed arguments, offset, code, in_arguments, formula).
  // Returns false with an exception set.
  bool teach(PyObject* name, PyObject* range, PyObject* uses, size_t extra_offset, uintptr_t end_mark);
  // Replaces the bindings with a list of lists of (name, buffer, allocation, address).
  bool offer(PyObject* bindings);
  void forget(PyObject* name);
  void clear();
  bool knows(PyObject* name) const { return find(name); }

  // Writes every value and lists the sites that it touches in `queue`; or writes nothing and returns false, if a name
  // is unknown, a number does not fit, the buffers are not those of one binding, or more than `budget` sites could be
  // touched.
  bool write(PyObject* const* names, PyObject* const* values, Py_ssize_t count, long long budget);
  // The driver took the last write.
  void commit(PyObject* const* values);
  // A new dict of the values committed since the last call.
  PyObject* take_values();

  std::vector<Site*> queue;

 private:
  Slot* find(PyObject* name) const;
  const Binding* binding_of(PyObject* const* values, size_t buffers) const;

  std::unordered_map<PyObject*, std::unique_ptr<Slot>> slots_;  // by interned name
  std::unordered_map<uintptr_t, Site> sites_;
  mutable Slot* last_found_ = nullptr;
  std::vector<Binding> bindings_;
  std::vector<Slot*> written_, untaken_;
};
