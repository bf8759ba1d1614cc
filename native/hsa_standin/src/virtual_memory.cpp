// Address ranges and the pages mapped into them, as memory pools and graph allocation nodes use.
#include <sys/mman.h>

#include <map>
#include <memory>

#include "memory.h"

using namespace standin;

namespace {

// Pages last until their handle is released and their last mapping is gone.
struct Pages {
  hsa_agent_t owner;
  void* start;
  size_t size;

  ~Pages() { return_pages(owner, start, size); }
};

auto& pages_by_handle = immortal<std::map<uint64_t, std::shared_ptr<Pages>>>();
auto& pages_by_mapping = immortal<std::map<void*, std::shared_ptr<Pages>>>();

void* map_inaccessible(void* address, size_t size, int flags) {
  return mmap(address, size, PROT_NONE, flags | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

}  // namespace

extern "C" {

hsa_status_t hsa_amd_vmem_address_reserve_align(void** address, size_t size, uint64_t hint, uint64_t alignment,
                                                uint64_t) {
  // Reserve `alignment` bytes too many, then give back both ends.
  void* padded = map_inaccessible(reinterpret_cast<void*>(hint), size + alignment, 0);
  if (padded == MAP_FAILED) return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
  const size_t lead = alignment ? -address_of(padded) % alignment : 0;
  char* start = static_cast<char*>(padded) + lead;
  munmap(padded, lead);
  munmap(start + size, alignment - lead);
  return answer(address, start);
}

hsa_status_t hsa_amd_vmem_address_reserve(void** address, size_t size, uint64_t hint, uint64_t flags) {
  return hsa_amd_vmem_address_reserve_align(address, size, hint, 0, flags);
}

hsa_status_t hsa_amd_vmem_address_free(void* address, size_t size) {
  Lock lock(state_mutex);
  const auto mapping = pages_by_mapping.lower_bound(address);
  if (mapping != pages_by_mapping.end() && address_of(mapping->first) < address_of(address) + size) {
    return HSA_STATUS_ERROR_RESOURCE_FREE;
  }
  return munmap(address, size) == 0 ? HSA_STATUS_SUCCESS : HSA_STATUS_ERROR_INVALID_ALLOCATION;
}

hsa_status_t hsa_amd_vmem_handle_create(hsa_amd_memory_pool_t pool, size_t size, hsa_amd_memory_type_t, uint64_t,
                                        hsa_amd_vmem_alloc_handle_t* handle) {
  const hsa_agent_t owner = Pool::of(pool).owner;
  Lock lock(state_mutex);
  void* start = take_pages(owner, size, MAP_SHARED);
  if (!start) return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
  handle->handle = address_of(start);
  pages_by_handle[handle->handle].reset(new Pages{owner, start, size});
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_vmem_handle_release(hsa_amd_vmem_alloc_handle_t handle) {
  Lock lock(state_mutex);
  return pages_by_handle.erase(handle.handle) ? HSA_STATUS_SUCCESS : HSA_STATUS_ERROR_INVALID_ALLOCATION;
}

hsa_status_t hsa_amd_vmem_map(void* address, size_t size, size_t offset, hsa_amd_vmem_alloc_handle_t handle, uint64_t) {
  Lock lock(state_mutex);
  const auto found = pages_by_handle.find(handle.handle);
  if (found == pages_by_handle.end()) return HSA_STATUS_ERROR_INVALID_ALLOCATION;
  const std::shared_ptr<Pages>& pages = found->second;
  if (offset + size > pages->size || pages_by_mapping.contains(address)) return HSA_STATUS_ERROR_INVALID_ARGUMENT;
  // Remapping zero bytes of a shared mapping makes a second view of the same pages.
  if (mremap(static_cast<char*>(pages->start) + offset, 0, size, MREMAP_MAYMOVE | MREMAP_FIXED, address) == MAP_FAILED) {
    return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
  }
  pages_by_mapping[address] = pages;
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_vmem_unmap(void* address, size_t size) {
  Lock lock(state_mutex);
  if (!pages_by_mapping.erase(address)) return HSA_STATUS_ERROR_INVALID_ALLOCATION;
  map_inaccessible(address, size, MAP_FIXED);
  return HSA_STATUS_SUCCESS;
}

// Mapped pages are readable and writable by every agent.
hsa_status_t hsa_amd_vmem_set_access(void*, size_t, const hsa_amd_memory_access_desc_t*, size_t) {
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_vmem_get_access(void*, hsa_access_permission_t* permission, hsa_agent_t) {
  return answer(permission, HSA_ACCESS_PERMISSION_RW);
}

}  // extern "C"
