// The few layouts and constants of the drivers that are needed here. Other structs are passed on as plain bytes.
#pragma once

#include <cstddef>

#include "driver.h"

namespace abi {

constexpr int kNotInitialized = 3, kUpdateFailure = 910;
constexpr int kRelaxedCapture = 2;
constexpr Word kPerThreadStream = 2;
constexpr int kCudaWithUpdateInfo = 12000;

// Both vendors number these alike.
enum NodeType { kKernel, kMemcpy, kMemset, kHost, kChild, kEmpty, kWait, kRecord, kAlloc = 10, kFree };
enum { kHipMemcpyFromSymbol = 12, kHipMemcpyToSymbol, kCudaConditional = 13 };
enum Attribute { kCooperative = 2, kCluster = 4, kPriority = 8, kDeviceUpdatable = 13 };
enum Extra { kCudaExtraEnd, kExtraBuffer, kExtraSize, kHipExtraEnd };
enum Dump { kVerboseDump = 1, kHipCopiesDump = 1 << 3, kCudaOrderDump = 1 << 14 };
enum CudaPointerAttribute { kMemoryType = 2, kManaged = 8, kOrdinal, kRangeStart = 11, kRangeSize, kPool = 17 };
constexpr int kHostMemory = 1, kHipMaxThreads = 0;
constexpr size_t kAttributeSize = 64, kHostParamsSize = 16, kAllocParamsSize = 120, kHipPointerAttributesSize = 32;

struct CudaInstantiateParams {
  uint64_t flags;
};

struct HipInstantiateParams {
  Word node;
  uint64_t flags;
};

struct CudaUpdateInfo {
  int result;
  Word node, from_node;
};

struct CudaKernelParams {
  Word function;
  unsigned grid[3], block[3], shared;
  void** arguments;
  Word* extra;
  Word kernel, context;
};

struct HipKernelParams {
  unsigned block[3];
  Word* extra;
  Word function;
  unsigned grid[3];
  void** arguments;
  unsigned shared;
};

struct CudaMemsetParams {
  Word address, rest[4];
};

struct HipMemsetParams {
  Word address, rest[5];
};

struct CudaCopyParams {
  struct {
    size_t x, y, z, level;
    int memory_type;
    Word host, device, array, reserved, pitch, rows;
  } sides[2];
  size_t extent[3];
};

struct HipCopyParams {
  struct {
    Word array, x, y, z, address, pitch, width, rows;
  } sides[2];
  size_t extent[3];
  int kind;
};

// Where one side of a copy starts, after its address.
template <typename Side>
Word start_of(const Side& side) {
  return side.x + (side.y + side.z * side.rows) * side.pitch;
}

}  // namespace abi
