// The commonest step of edge inference, on the state that graph/inference keeps. That package defines the rules.
#pragma once

#include "common.h"

struct Access {
  PyObject *start, *end;
  bool writes;
};

constexpr size_t kMostAccesses = 32;

// Does as `Inference.infer`, and returns a tuple, if each range is one segment.
// Otherwise it returns null, with no exception set and no node added.
Reference infer(PyObject* history, const Access* accesses, size_t count, PyObject* index);
