// What passes between a kernel's library and the CPU device's runtime.
#pragma once

#define HIPGRAPHS_EXPORT extern "C" __attribute__((visibility("default")))

namespace hipgraphs {

constexpr unsigned max_dynamic_shared = 227 * 1024;  // the most that any GPU gives a block

struct Index { unsigned x, y, z; };

struct Block {
  const char* arguments;
  Index grid, size, index;
  bool has_waited;  // a thread has reached a barrier, so the rest are started one at a time
};

// Runs a block's threads in order from `first`, and stops after any that ends with `has_waited` set.
typedef void ThreadLoop(const Block& block, unsigned first);

struct Services {
  int (*launch)(ThreadLoop*, const void* arguments, const unsigned* grid, const unsigned* block, unsigned shared,
                int cooperative);
  unsigned (*barrier)(unsigned thread, bool vote);  // returns how many threads voted true
  void (*fail)(const char* reason);  // does not return
  int (*print)(const char* format, __builtin_va_list values);
  long long (*nanoseconds)();
};

}  // namespace hipgraphs
