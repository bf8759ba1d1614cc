// Start-up, and the facts that belong to no agent.
#include "scheduler.h"
#include "signals.h"

using namespace standin;

extern "C" {

hsa_status_t hsa_init() {
  static std::once_flag started;
  std::call_once(started, [] {
    start_handler_thread();
    start_device_thread();
  });
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_shut_down() { return HSA_STATUS_SUCCESS; }

hsa_status_t hsa_status_string(hsa_status_t, const char** text) {
  return answer<const char*>(text, "refused by the HSA stand-in");
}

hsa_status_t hsa_system_get_info(hsa_system_info_t attribute, void* value) {
  switch (attribute) {
    case HSA_SYSTEM_INFO_TIMESTAMP:
      return answer(value, now());
    case HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY:
      return answer(value, kTicksPerSecond);
    case HSA_AMD_SYSTEM_INFO_VIRTUAL_MEM_API_SUPPORTED:
      return answer(value, true);
    // Without page migration the runtime serves hipMallocManaged from host memory.
    case HSA_AMD_SYSTEM_INFO_SVM_SUPPORTED:
    case HSA_AMD_SYSTEM_INFO_SVM_ACCESSIBLE_BY_DEFAULT:
      return answer(value, false);
    default:
      return unknown_attribute("system", attribute);
  }
}

// The runtime does without the functions that are null.
hsa_status_t hsa_system_get_major_extension_table(uint16_t extension, uint16_t, size_t size, void* table) {
  std::memset(table, 0, size);
  if (extension == HSA_EXTENSION_AMD_LOADER) {
    const hsa_ven_amd_loader_1_00_pfn_t loader{hsa_ven_amd_loader_query_host_address,
                                               hsa_ven_amd_loader_query_segment_descriptors, nullptr};
    std::memcpy(table, &loader, std::min(size, sizeof loader));
  }
  return HSA_STATUS_SUCCESS;
}

// No system event is ever raised: the runtime's handler would end the process. See faults.h.
hsa_status_t hsa_amd_register_system_event_handler(hsa_amd_system_event_callback_t, void*) {
  return HSA_STATUS_SUCCESS;
}

}  // extern "C"
