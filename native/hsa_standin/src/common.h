// What every part of the stand-in shares: the HSA headers, one lock, and the pretend machine's shape.
#pragma once

#include <hsa/amd_hsa_queue.h>
#include <hsa/amd_hsa_signal.h>
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>
#include <hsa/hsa_ext_image.h>
#include <hsa/hsa_ven_amd_loader.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <mutex>

namespace standin {

// State is never destroyed: the stand-in's threads and the runtime's destructors outlive ours.
template <class T>
T& immortal() {
  return *new T{};
}

// Guards all state. Kernels, copies and signal handlers run without it.
inline std::mutex& state_mutex = immortal<std::mutex>();
using Lock = std::unique_lock<std::mutex>;

// An agent's handle is 1 for the CPU, then one for each GPU.
constexpr int kGpuCount = 2;
constexpr hsa_agent_t kCpu{1};
constexpr hsa_agent_t gpu_agent(int gpu) { return {kCpu.handle + 1 + gpu}; }
constexpr int gpu_of(hsa_agent_t agent) { return static_cast<int>(agent.handle - kCpu.handle) - 1; }
constexpr bool is_gpu(hsa_agent_t agent) { return agent.handle != kCpu.handle; }

constexpr uint64_t kTicksPerSecond = 1'000'000'000;
inline uint64_t now() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

// HSA hands out objects as structs that hold one integer.
template <class Object, class Handle>
Object* from_handle(Handle handle) {
  return reinterpret_cast<Object*>(handle.handle);
}
inline uint64_t address_of(const void* pointer) { return reinterpret_cast<uint64_t>(pointer); }

// Answers a get_info call. The caller's storage is exactly as wide as the attribute's documented type.
template <class T>
hsa_status_t answer(void* destination, const T& value) {
  std::memcpy(destination, &value, sizeof value);
  return HSA_STATUS_SUCCESS;
}

inline hsa_status_t unknown_attribute(const char* owner, int attribute) {
  std::fprintf(stderr, "hsa_standin: %s attribute 0x%x is not implemented\n", owner, attribute);
  return HSA_STATUS_ERROR_INVALID_ARGUMENT;
}

}  // namespace standin
