// Copies and fills of up to three dimensions, whether a copy engine or a built-in kernel does them.
#pragma once

#include <string>

#include "common.h"

namespace standin {

struct Extent {
  size_t width;  // In bytes.
  size_t height = 1;
  size_t depth = 1;
};

struct Rows {
  char* start;
  size_t pitch = 0;
  size_t slice_pitch = 0;

  char* row(size_t y, size_t z) const { return start + y * pitch + z * slice_pitch; }
};

struct Copy {
  Rows destination;
  Rows source;
  Extent extent;
};

struct Fill {
  Rows destination;
  std::string pattern;
  Extent extent;
};

// Each traces the transfer, then does it with the lock released.
void perform(const Copy& copy, Lock& lock);
void perform(const Fill& fill, Lock& lock);

}  // namespace standin
