// Runs a kernel dispatch by calling the CPU build of the same kernel.
#pragma once

#include <array>
#include <string_view>

#include "common.h"

namespace standin {

struct Dispatch {
  const hsa_kernel_dispatch_packet_t& packet;
  int gpu;
  uint64_t queue;
  bool cooperative;
};

// A dispatch in the terms of a HIP launch.
struct Launch {
  std::array<unsigned, 3> grid;  // In blocks.
  std::array<unsigned, 3> block;
  unsigned dynamic_shared_bytes;
  std::string_view arguments;
};

// Releases the lock while the kernel runs.
void run_dispatch(const Dispatch& dispatch, Lock& lock);

}  // namespace standin
