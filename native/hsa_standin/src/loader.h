// Executables: loaded code objects, and the kernels and variables in them.
#pragma once

#include <string>

#include "common.h"

namespace standin {

// The start of the record that a dispatch packet's kernel_object points at.
struct KernelDescriptor {
  uint32_t static_shared_bytes;
  uint32_t private_bytes;
  uint32_t argument_bytes;
};

struct LoadedKernel {
  std::string name;
  size_t code_fingerprint;
  KernelDescriptor descriptor;
};

// Null if no loaded kernel is at that address. The caller holds the lock.
const LoadedKernel* find_kernel(uint64_t kernel_object);

}  // namespace standin
