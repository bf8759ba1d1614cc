// The CPU and the pretend GPUs, which describe themselves as a small gfx90a.
#include <array>
#include <cstdlib>
#include <string>

#include "memory.h"

using namespace standin;

namespace {

constexpr uint32_t kMaxImageSide = 16384;

// Attributes that are newer than the headers.
constexpr int kScratchLimitMax = 0xA116;
constexpr int kScratchLimitCurrent = 0xA117;

std::string processor() {
  const char* chosen = std::getenv("HSA_STANDIN_GPU");
  return chosen ? chosen : "gfx90a";
}

std::string isa_name() { return "amdgcn-amd-amdhsa--" + processor() + ":sramecc+:xnack-"; }

uint32_t cache_flush_register;  // The runtime writes here to flush what the host stored on a GPU.

hsa_status_t answer_text(void* destination, const std::string& text) {
  std::strcpy(static_cast<char*>(destination), text.c_str());
  return HSA_STATUS_SUCCESS;
}

}  // namespace

extern "C" {

hsa_status_t hsa_iterate_agents(hsa_status_t (*visit)(hsa_agent_t, void*), void* data) {
  hsa_status_t status = visit(kCpu, data);
  for (int gpu = 0; gpu < kGpuCount && status == HSA_STATUS_SUCCESS; ++gpu) status = visit(gpu_agent(gpu), data);
  return status;
}

hsa_status_t hsa_agent_get_info(hsa_agent_t agent, hsa_agent_info_t attribute, void* value) {
  switch (static_cast<int>(attribute)) {
    // Identity
    case HSA_AGENT_INFO_DEVICE:
      return answer(value, is_gpu(agent) ? HSA_DEVICE_TYPE_GPU : HSA_DEVICE_TYPE_CPU);
    case HSA_AGENT_INFO_NAME:
      return answer_text(value, processor());
    case HSA_AMD_AGENT_INFO_PRODUCT_NAME:
      return answer_text(value, "HSA stand-in (no GPU)");
    case HSA_AMD_AGENT_INFO_UUID:
      return answer_text(value, "GPU-" + std::string(15, '0') + std::to_string(agent.handle));
    case HSA_AGENT_INFO_PROFILE:
      return answer(value, HSA_PROFILE_BASE);
    case HSA_AGENT_INFO_VERSION_MAJOR:
    case HSA_AGENT_INFO_VERSION_MINOR:
      return answer<uint16_t>(value, 1);
    case HSA_AMD_AGENT_INFO_CHIP_ID:
      return answer<uint32_t>(value, 0x740f);
    case HSA_AMD_AGENT_INFO_BDFID:
      return answer<uint32_t>(value, agent.handle << 8);  // A PCI bus for each agent.
    case HSA_AGENT_INFO_NODE:
    case HSA_AMD_AGENT_INFO_DRIVER_NODE_ID:
      return answer<uint32_t>(value, agent.handle - kCpu.handle);
    case HSA_AMD_AGENT_INFO_DOMAIN:
    case HSA_AMD_AGENT_INFO_ASIC_REVISION:
      return answer<uint32_t>(value, 0);

    // Compute
    case HSA_AGENT_INFO_WAVEFRONT_SIZE:
      return answer<uint32_t>(value, 64);
    case HSA_AGENT_INFO_WORKGROUP_MAX_SIZE:
      return answer<uint32_t>(value, 1024);
    case HSA_AGENT_INFO_WORKGROUP_MAX_DIM:
      return answer(value, std::array<uint16_t, 3>{1024, 1024, 1024});
    case HSA_AGENT_INFO_QUEUE_MAX_SIZE:
      return answer<uint32_t>(value, 16384);
    case HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT:
    case HSA_AMD_AGENT_INFO_COOPERATIVE_COMPUTE_UNIT_COUNT:
    case HSA_AMD_AGENT_INFO_NUM_SIMDS_PER_CU:
      return answer<uint32_t>(value, 4);
    case HSA_AMD_AGENT_INFO_MAX_WAVES_PER_CU:
      return answer<uint32_t>(value, 32);
    case HSA_AMD_AGENT_INFO_NUM_XCC:
      return answer<uint32_t>(value, 1);
    case HSA_AMD_AGENT_INFO_COOPERATIVE_QUEUES:
      return answer(value, true);
    case HSA_AMD_AGENT_INFO_MAX_CLOCK_FREQUENCY:
    case HSA_AMD_AGENT_INFO_MEMORY_MAX_FREQUENCY:
      return answer<uint32_t>(value, 1000);  // MHz
    case HSA_AMD_AGENT_INFO_TIMESTAMP_FREQUENCY:
      return answer(value, kTicksPerSecond);

    // Memory
    case HSA_AMD_AGENT_INFO_MEMORY_AVAIL:
      return answer(value, available_bytes(agent));
    case HSA_AMD_AGENT_INFO_MEMORY_WIDTH:
      return answer<uint32_t>(value, 4096);
    case HSA_AMD_AGENT_INFO_CACHELINE_SIZE:
      return answer<uint32_t>(value, 64);
    case HSA_AGENT_INFO_CACHE_SIZE:
      return answer(value, std::array<uint32_t, 4>{16 << 10, 8 << 20, 0, 0});
    case HSA_AMD_AGENT_INFO_NUM_SDMA_ENG:
      return answer<uint32_t>(value, 2);
    case HSA_AMD_AGENT_INFO_SVM_DIRECT_HOST_ACCESS:
      return answer(value, false);
    case HSA_AMD_AGENT_INFO_HDP_FLUSH:
      return answer(value, hsa_amd_hdp_flush_t{&cache_flush_register, &cache_flush_register});
    case HSA_AMD_AGENT_INFO_MEMORY_PROPERTIES:
    case kScratchLimitMax:
    case kScratchLimitCurrent:
      return answer<uint64_t>(value, 0);

    // Images cannot be made, but hipMallocPitch takes its alignment from this extension.
    case HSA_AGENT_INFO_EXTENSIONS:
      return answer(value, std::array<uint8_t, 128>{1 << HSA_EXTENSION_IMAGES});
    case HSA_EXT_AGENT_INFO_MAX_SAMPLER_HANDLERS:
    case HSA_EXT_AGENT_INFO_MAX_IMAGE_RD_HANDLES:
    case HSA_EXT_AGENT_INFO_MAX_IMAGE_RORW_HANDLES:
      return answer<uint32_t>(value, 16);
    case HSA_EXT_AGENT_INFO_IMAGE_1D_MAX_ELEMENTS:
    case HSA_EXT_AGENT_INFO_IMAGE_1DA_MAX_ELEMENTS:
    case HSA_EXT_AGENT_INFO_IMAGE_1DB_MAX_ELEMENTS:
    case HSA_EXT_AGENT_INFO_IMAGE_ARRAY_MAX_LAYERS:
      return answer(value, kMaxImageSide);
    case HSA_EXT_AGENT_INFO_IMAGE_2D_MAX_ELEMENTS:
    case HSA_EXT_AGENT_INFO_IMAGE_2DA_MAX_ELEMENTS:
      return answer(value, std::array{kMaxImageSide, kMaxImageSide});
    case HSA_EXT_AGENT_INFO_IMAGE_3D_MAX_ELEMENTS:
      return answer(value, std::array{kMaxImageSide, kMaxImageSide, kMaxImageSide / 2});

    default:
      return unknown_attribute("agent", attribute);
  }
}

hsa_status_t hsa_agent_iterate_isas(hsa_agent_t, hsa_status_t (*visit)(hsa_isa_t, void*), void* data) {
  return visit(hsa_isa_t{1}, data);
}

hsa_status_t hsa_isa_get_info_alt(hsa_isa_t, hsa_isa_info_t attribute, void* value) {
  switch (attribute) {
    case HSA_ISA_INFO_NAME_LENGTH:
      return answer<uint32_t>(value, isa_name().size() + 1);
    case HSA_ISA_INFO_NAME:
      return answer_text(value, isa_name());
    default:
      return unknown_attribute("ISA", attribute);
  }
}

}  // extern "C"
