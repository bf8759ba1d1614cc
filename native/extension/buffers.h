// Telling, with no Python code, that an array can take a buffer parameter's place.
#pragma once

#include <vector>

#include "common.h"

// As protocol.HostQuery. DLPack calls pinned memory plain, so only the driver can tell the two apart.
struct HostQuery {
  unsigned long long get_attribute = 0, forget_error = 0;
  int may_shift = false;

  bool is_pinned(unsigned long long start, unsigned long long nbytes) const;
  bool is_pageable(unsigned long long start) const;

 private:
  unsigned long long ask(int attribute, unsigned long long address) const;
};

// As parameters.BufferForm.
struct BufferForm {
  Reference like;
  unsigned long long address, alignment, below, nbytes;  // `below` is how far the lowest byte is before the address
  size_t extent;
  std::vector<long long> tensor;
  HostQuery host;
  int pinned;

  bool read(PyObject* form);
  // `value` is a Buffer, or from `exported`. Gives its address, and a borrowed reference to what keeps its memory.
  bool fits(PyObject* value, unsigned long long& found, PyObject*& owner) const;
};

// As parameters.Extents.
struct Extents {
  std::vector<unsigned long long> table, used_starts, used_reaches, written_starts, written_reaches;
  Reference harmless;  // null while Python has not said what the graph's memory is

  bool read(PyObject* arguments);
  void move(size_t row, unsigned long long start, unsigned long long nbytes);
  bool is_apart_from_rows(size_t row) const;
  bool is_apart_from_fixed(size_t row) const;
  // For each row, whether it meets no other. For many rows, that is quicker than asking about each.
  std::vector<bool> lone_rows() const;
  bool is_known_harmless() const;
};

bool is_buffer(PyObject* value);
// A new reference to what `fits` takes for the array; or null, with no exception set. It may run Python code.
PyObject* exported(PyObject* array);
PyObject* know_buffers(PyObject* module, PyObject* arguments);
