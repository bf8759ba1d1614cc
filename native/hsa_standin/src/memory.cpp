// Allocation, its accounts, and injected out-of-memory failures.
#include "memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <map>
#include <span>
#include <vector>

using namespace standin;

namespace {

struct Usage {
  uint64_t bytes;
  uint64_t allocations;
};

struct Allocation {
  size_t size;
  Pool pool;
};

struct Pinning {
  int locks;
  std::vector<std::span<char>> aliases;
};

struct InjectedFailures {
  uint64_t successes_first;
  uint64_t failures;
};

Usage usage_by_agent[1 + kGpuCount];
InjectedFailures injected;
auto& allocations = immortal<std::map<uint64_t, Allocation>>();
auto& pinnings = immortal<std::map<void*, Pinning>>();

Usage& usage_of(hsa_agent_t agent) { return usage_by_agent[agent.handle - kCpu.handle]; }

bool take_injected_failure() {
  if (injected.successes_first > 0) {
    --injected.successes_first;
    return false;
  }
  if (injected.failures == 0) return false;
  --injected.failures;
  return true;
}

}  // namespace

uint64_t standin::available_bytes(hsa_agent_t agent) {
  Lock lock(state_mutex);
  return kBytesPerAgent - usage_of(agent).bytes;
}

void* standin::take_pages(hsa_agent_t agent, size_t size, int map_flags) {
  Usage& usage = usage_of(agent);
  if (take_injected_failure() || size > kBytesPerAgent - usage.bytes) return nullptr;
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, map_flags | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) return nullptr;
  usage.bytes += size;
  ++usage.allocations;
  return pages;
}

void standin::return_pages(hsa_agent_t agent, void* pages, size_t size) {
  munmap(pages, size);
  usage_of(agent).bytes -= size;
  --usage_of(agent).allocations;
}

extern "C" {

hsa_status_t hsa_amd_memory_pool_allocate(hsa_amd_memory_pool_t handle, size_t size, uint32_t, void** pointer) {
  if (size == 0) return HSA_STATUS_ERROR_INVALID_ARGUMENT;
  const Pool pool = Pool::of(handle);
  Lock lock(state_mutex);
  void* pages = take_pages(pool.owner, size, MAP_PRIVATE);
  if (!pages) return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
  allocations[address_of(pages)] = {size, pool};
  return answer(pointer, pages);
}

hsa_status_t hsa_amd_memory_pool_free(void* pointer) {
  if (!pointer) return HSA_STATUS_SUCCESS;
  Lock lock(state_mutex);
  const auto freed = allocations.extract(address_of(pointer));
  if (!freed) return HSA_STATUS_ERROR_INVALID_ALLOCATION;
  return_pages(freed.mapped().pool.owner, pointer, freed.mapped().size);
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_pointer_info(const void* pointer, hsa_amd_pointer_info_t* info, void* (*)(size_t),
                                  uint32_t* accessor_count, hsa_agent_t**) {
  if (accessor_count) *accessor_count = 0;
  info->type = HSA_EXT_POINTER_TYPE_UNKNOWN;
  Lock lock(state_mutex);
  const auto above = allocations.upper_bound(address_of(pointer));
  if (above == allocations.begin()) return HSA_STATUS_SUCCESS;
  const auto& [base, allocation] = *std::prev(above);
  if (address_of(pointer) - base >= allocation.size) return HSA_STATUS_SUCCESS;
  info->type = HSA_EXT_POINTER_TYPE_HSA;
  info->agentBaseAddress = info->hostBaseAddress = reinterpret_cast<void*>(base);
  info->sizeInBytes = allocation.size;
  info->userData = nullptr;
  info->agentOwner = allocation.pool.owner;
  info->global_flags = allocation.pool.flags();
  return HSA_STATUS_SUCCESS;
}

// Every agent can already reach every byte, so granting access has nothing to do.
hsa_status_t hsa_amd_agents_allow_access(uint32_t, const hsa_agent_t*, const uint32_t*, const void*) {
  return HSA_STATUS_SUCCESS;
}

// A GPU may see pinned memory at another address than the host does. Only shared pages can be given a second one.
hsa_status_t hsa_amd_memory_lock_to_pool(void* pointer, size_t size, hsa_agent_t*, int, hsa_amd_memory_pool_t, uint32_t,
                                         void** agent_pointer) {
  const size_t offset = address_of(pointer) % getpagesize();
  void* pages = mremap(static_cast<char*>(pointer) - offset, 0, offset + size, MREMAP_MAYMOVE);
  if (pages == MAP_FAILED) return answer(agent_pointer, pointer);
  Lock lock(state_mutex);
  Pinning& pinning = pinnings[pointer];
  pinning.aliases.emplace_back(static_cast<char*>(pages), offset + size);
  ++pinning.locks;
  return answer(agent_pointer, static_cast<char*>(pages) + offset);
}

hsa_status_t hsa_amd_memory_unlock(void* pointer) {
  Lock lock(state_mutex);
  const auto found = pinnings.find(pointer);
  if (found == pinnings.end() || --found->second.locks > 0) return HSA_STATUS_SUCCESS;
  for (const std::span<char> alias : found->second.aliases) munmap(alias.data(), alias.size());
  pinnings.erase(found);
  return HSA_STATUS_SUCCESS;
}

void standin_fail_allocations(uint64_t successes_first, uint64_t failures) {
  Lock lock(state_mutex);
  injected = {successes_first, failures};
}

// A GPU of -1 is the host.
void standin_memory_usage(int gpu, uint64_t* bytes, uint64_t* count) {
  Lock lock(state_mutex);
  const Usage& usage = usage_of(gpu_agent(gpu));
  *bytes = usage.bytes;
  *count = usage.allocations;
}

}  // extern "C"
