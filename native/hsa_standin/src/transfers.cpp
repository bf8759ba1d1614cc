#include "transfers.h"

#include <algorithm>

#include "trace.h"

using namespace standin;

namespace {

// Writes the pattern once, then doubles what has been written.
void fill_row(char* row, size_t width, const std::string& pattern) {
  size_t written = pattern.copy(row, width);
  for (; written < width; written *= 2) std::memcpy(row + written, row, std::min(written, width - written));
}

}  // namespace

void standin::perform(const Copy& copy, Lock& lock) {
  trace(copy);
  lock.unlock();
  for (size_t z = 0; z < copy.extent.depth; ++z) {
    for (size_t y = 0; y < copy.extent.height; ++y) {
      std::memmove(copy.destination.row(y, z), copy.source.row(y, z), copy.extent.width);
    }
  }
  lock.lock();
}

void standin::perform(const Fill& fill, Lock& lock) {
  trace(fill);
  lock.unlock();
  for (size_t y = 0; y < fill.extent.height; ++y) fill_row(fill.destination.row(y, 0), fill.extent.width, fill.pattern);
  lock.lock();
}
