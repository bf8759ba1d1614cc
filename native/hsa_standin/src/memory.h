// Memory of every agent. All of it is host memory; only the accounts differ.
#pragma once

#include "common.h"

namespace standin {

constexpr uint64_t kBytesPerAgent = uint64_t{8} << 30;

struct Pool {
  enum Kind { kFineGrained, kKernelArguments, kCoarseGrained, kGroup, kKindCount };

  hsa_agent_t owner;
  Kind kind;

  static Pool of(hsa_amd_memory_pool_t pool) { return {{pool.handle / kKindCount}, Kind(pool.handle % kKindCount)}; }
  hsa_amd_memory_pool_t handle() const { return {owner.handle * kKindCount + kind}; }
  uint32_t flags() const;
};

uint64_t available_bytes(hsa_agent_t agent);

// Maps zeroed pages and charges them to the agent; null if it is out of memory. The caller holds the lock.
void* take_pages(hsa_agent_t agent, size_t size, int map_flags);
void return_pages(hsa_agent_t agent, void* pages, size_t size);

}  // namespace standin
