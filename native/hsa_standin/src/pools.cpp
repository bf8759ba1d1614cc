// The memory pools that each agent offers, and how agents reach one another's.
#include <array>

#include "memory.h"

using namespace standin;

namespace {

constexpr uint64_t kSharedBytesPerBlock = 64 << 10;
constexpr size_t kAllocationGranule = 4096;

hsa_amd_memory_pool_link_info_t pcie_link() {
  hsa_amd_memory_pool_link_info_t link{};
  link.link_type = HSA_AMD_LINK_INFO_TYPE_PCIE;
  link.atomic_support_32bit = true;
  link.atomic_support_64bit = true;
  link.numa_distance = 20;
  return link;
}

}  // namespace

uint32_t Pool::flags() const {
  if (kind == kCoarseGrained) return HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED;
  const uint32_t fine_grained = HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED;
  return kind == kKernelArguments ? fine_grained | HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT : fine_grained;
}

extern "C" {

hsa_status_t hsa_amd_agent_iterate_memory_pools(hsa_agent_t agent, hsa_status_t (*visit)(hsa_amd_memory_pool_t, void*),
                                                void* data) {
  constexpr std::array cpu_kinds{Pool::kFineGrained, Pool::kKernelArguments, Pool::kCoarseGrained};
  constexpr std::array gpu_kinds{Pool::kCoarseGrained, Pool::kFineGrained, Pool::kGroup};
  for (Pool::Kind kind : is_gpu(agent) ? gpu_kinds : cpu_kinds) {
    if (hsa_status_t status = visit(Pool{agent, kind}.handle(), data)) return status;
  }
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_memory_pool_get_info(hsa_amd_memory_pool_t handle, hsa_amd_memory_pool_info_t attribute,
                                          void* value) {
  const Pool pool = Pool::of(handle);
  switch (attribute) {
    case HSA_AMD_MEMORY_POOL_INFO_SEGMENT:
      return answer(value, pool.kind == Pool::kGroup ? HSA_AMD_SEGMENT_GROUP : HSA_AMD_SEGMENT_GLOBAL);
    case HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS:
      return answer(value, pool.flags());
    case HSA_AMD_MEMORY_POOL_INFO_SIZE:
      return answer(value, pool.kind == Pool::kGroup ? kSharedBytesPerBlock : kBytesPerAgent);
    case HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_GRANULE:
    case HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_REC_GRANULE:
      return answer(value, kAllocationGranule);
    default:
      return unknown_attribute("memory pool", attribute);
  }
}

hsa_status_t hsa_amd_agent_memory_pool_get_info(hsa_agent_t agent, hsa_amd_memory_pool_t pool,
                                                hsa_amd_agent_memory_pool_info_t attribute, void* value) {
  const bool own = Pool::of(pool).owner.handle == agent.handle;
  switch (attribute) {
    case HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS:
      return answer(value, own ? HSA_AMD_MEMORY_POOL_ACCESS_ALLOWED_BY_DEFAULT
                               : HSA_AMD_MEMORY_POOL_ACCESS_DISALLOWED_BY_DEFAULT);
    case HSA_AMD_AGENT_MEMORY_POOL_INFO_NUM_LINK_HOPS:
      return answer<uint32_t>(value, own ? 0 : 1);
    case HSA_AMD_AGENT_MEMORY_POOL_INFO_LINK_INFO:
      return answer(value, pcie_link());
    default:
      return unknown_attribute("agent memory pool", attribute);
  }
}

}  // extern "C"
