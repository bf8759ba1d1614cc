// The device under which each of HIP's graphs and functions was made. No call gives it, an update depends on a graph's,
// and the runtime crashes if it is asked about a function under another.
#pragma once

#include "calls.h"

constexpr int kUnknownDevice = -1;

// After a call that made a graph or a function has succeeded.
void remember_device(const Call& call);
int device_of(Word handle);
