// The runtime binds all of its imports when it loads. These are the ones that the stand-in refuses.
#include "common.h"

// The assembler name lets one definition serve whatever parameters the headers declare.
#define UNIMPLEMENTED(name)                                            \
  hsa_status_t refuse_##name() __asm__(#name);                         \
  hsa_status_t refuse_##name() {                                       \
    std::fputs("hsa_standin: " #name " is not implemented\n", stderr); \
    return HSA_STATUS_ERROR;                                           \
  }

UNIMPLEMENTED(hsa_agent_extension_supported)
UNIMPLEMENTED(hsa_amd_agent_set_async_scratch_limit)
UNIMPLEMENTED(hsa_amd_ais_file_read)
UNIMPLEMENTED(hsa_amd_ais_file_write)
UNIMPLEMENTED(hsa_amd_coherency_set_type)
UNIMPLEMENTED(hsa_amd_enable_logging)
UNIMPLEMENTED(hsa_amd_image_create)
UNIMPLEMENTED(hsa_amd_interop_map_buffer)
UNIMPLEMENTED(hsa_amd_interop_unmap_buffer)
UNIMPLEMENTED(hsa_amd_ipc_memory_attach)
UNIMPLEMENTED(hsa_amd_ipc_memory_create)
UNIMPLEMENTED(hsa_amd_ipc_memory_detach)
UNIMPLEMENTED(hsa_amd_portable_export_dmabuf)
UNIMPLEMENTED(hsa_amd_queue_cu_set_mask)
UNIMPLEMENTED(hsa_amd_signal_value_pointer)
UNIMPLEMENTED(hsa_amd_svm_attributes_get)
UNIMPLEMENTED(hsa_amd_svm_attributes_set)
UNIMPLEMENTED(hsa_amd_svm_prefetch_async)
UNIMPLEMENTED(hsa_amd_vmem_export_shareable_handle)
UNIMPLEMENTED(hsa_amd_vmem_import_shareable_handle)
UNIMPLEMENTED(hsa_amd_vmem_retain_alloc_handle)
UNIMPLEMENTED(hsa_executable_agent_global_variable_define)
UNIMPLEMENTED(hsa_ext_image_create)
UNIMPLEMENTED(hsa_ext_image_create_with_layout)
UNIMPLEMENTED(hsa_ext_image_data_get_info)
UNIMPLEMENTED(hsa_ext_image_destroy)
UNIMPLEMENTED(hsa_ext_image_export)
UNIMPLEMENTED(hsa_ext_image_import)
UNIMPLEMENTED(hsa_ext_sampler_create)
UNIMPLEMENTED(hsa_ext_sampler_create_v2)
UNIMPLEMENTED(hsa_ext_sampler_destroy)
UNIMPLEMENTED(hsa_memory_deregister)
UNIMPLEMENTED(hsa_memory_register)
UNIMPLEMENTED(hsa_system_extension_supported)
