// Parameters, and the prebuilt driver calls that their values are written into.
#pragma once

#include <unordered_map>
#include <vector>

#include "buffers.h"

// The driver's call that sets one node. Python made its arguments, and `kept` holds them.
struct Setter {
  unsigned long long function = 0, node = 0;
  const unsigned long long* arguments = nullptr;
  size_t count = 0;
  Reference kept;
  bool queued = false;
  static constexpr size_t kMaxArguments = 4;
};

// One step of an expression in postfix order: 'p' for the parameter, 'c' for `constant`, or one of + - * /.
struct Term {
  char symbol;
  long long constant;
};

struct Write {
  Setter* setter;
  char* address;
  char code;                  // the number's type, as the struct module names it
  std::vector<Term> formula;  // empty for the parameter itself. Python has shown that no step can overflow
  bool is_size;               // at zero, the driver is given another node
};

struct Slot {
  Reference name;
  std::vector<Write> writes;
  bool integers_only = false, has_float32 = false, has_sizes = false;
  long long lowest = INT64_MIN, highest = INT64_MAX;
  std::unique_ptr<BufferForm> form;  // null for a number

  // The value that Python has not been given yet: a number or a Buffer, or None for another library's array.
  Reference value, owner;
  unsigned long long address = 0;
};

class Slots {
 public:
  // `form` is None or a parameters.BufferForm, and `writes` a list of parameters.Write. False with an exception set.
  bool define(PyObject* name, PyObject* range, PyObject* form, PyObject* writes);
  void forget(PyObject* name);
  void clear();
  bool knows(PyObject* name) const { return find(name); }
  bool takes_buffer(PyObject* name) const;

  // Writes every value and lists the setters that it touches in `queue`; or writes nothing and returns false, if a
  // name is unknown, a value does not fit, a size is zero, a buffer may overlap other memory, or more than `budget`
  // nodes would change.
  bool write(PyObject* const* names, PyObject* const* values, Py_ssize_t count, long long budget);
  // The driver took the last write.
  void commit();
  // Puts the committed values in a dict, and in a list what kept the memory that they replaced.
  bool hand_over(PyObject* values, PyObject* replaced);

  bool has_replaced() const { return !replaced_.empty() || !fenced.empty() || new_buffers_; }
  // Whether so much waits for its launches to end that Python should take it at once.
  bool holds_too_much() const { return replaced_bytes_ + fenced_bytes_ >= size_t(256) << 20 || replaced_.size() >= 4096; }
  // Whether replaced memory is held here alone. It looks only once in `period` replacements.
  bool holds_dropped(size_t period);
  // Makes `fenced` all that has been replaced since the last time, and returns what it was.
  std::vector<Reference> fence();

  std::vector<Reference> fenced;  // what no launch after the launcher's fence uses

  std::vector<Setter*> queue;
  Extents extents;

 private:
  struct Pending {
    Slot* slot;
    PyObject *value, *owner;
    long long integer;
    double real;
  };

  Slot* find(PyObject* name) const;
  bool are_apart();
  void retire(Reference thing, size_t bytes);

  std::unordered_map<PyObject*, std::unique_ptr<Slot>> slots_;  // by interned name
  std::unordered_map<unsigned long long, Setter> setters_;      // by node
  mutable Slot* last_found_ = nullptr;
  std::vector<Pending> pending_;
  std::vector<Slot*> committed_;
  std::vector<Reference> replaced_;  // in order of address
  size_t replaced_bytes_ = 0, fenced_bytes_ = 0, unexamined_ = 0, examinations_ = 0;
  bool new_buffers_ = false;
};
