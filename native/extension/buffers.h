// Telling, with no Python code, that an array can take a buffer parameter's place.
#pragma once

#include <vector>

#include "common.h"

// As parameters.BufferForm.
struct BufferForm {
  Reference like;
  unsigned long long address, alignment, below, nbytes;  // `below` is how far the lowest byte is before the address
  size_t extent;
  std::vector<long long> tensor;

  bool read(PyObject* form);
  // `value` is a Buffer or a DLPack capsule. Gives its address, and a borrowed reference to what keeps its memory.
  bool fits(PyObject* value, unsigned long long& found, PyObject*& owner) const;
};

// As parameters.Extents.
struct Extents {
  std::vector<unsigned long long> table, used_starts, used_reaches, written_starts, written_reaches;
  Reference harmless;  // null while Python has not said what the graph's memory is

  bool read(PyObject* arguments);
  void move(size_t row, unsigned long long start, unsigned long long nbytes);
  bool is_apart(size_t row) const;
  bool is_known_harmless() const;
};

bool is_buffer(PyObject* value);
// A new reference to the array's DLPack capsule; or null, with no exception set. It runs Python code.
PyObject* capsule_of(PyObject* array);
PyObject* know_buffers(PyObject* module, PyObject* arguments);
