#include "kernels.h"

#include <map>

#include "builtin_kernels.h"
#include "code_object.h"
#include "faults.h"
#include "loader.h"
#include "trace.h"

using namespace standin;

// Returns 0, or the number of the kernel's fault.
using HostEntry = int (*)(const void* arguments, const unsigned grid[3], const unsigned block[3],
                          unsigned dynamic_shared_bytes, int cooperative);

namespace {

// By the code object's fingerprint and the kernel's name.
auto& host_entries = immortal<std::map<std::pair<size_t, std::string>, HostEntry>>();
bool kernels_skipped = false;

Launch launch_of(const hsa_kernel_dispatch_packet_t& packet, const KernelDescriptor& descriptor) {
  const std::array<unsigned, 3> threads{packet.grid_size_x, packet.grid_size_y, packet.grid_size_z};
  Launch launch;
  launch.block = {packet.workgroup_size_x, packet.workgroup_size_y, packet.workgroup_size_z};
  for (int axis = 0; axis < 3; ++axis) {
    launch.grid[axis] = (uint64_t{threads[axis]} + launch.block[axis] - 1) / launch.block[axis];
  }
  launch.dynamic_shared_bytes = packet.group_segment_size - descriptor.static_shared_bytes;
  launch.arguments = {static_cast<const char*>(packet.kernarg_address),
                      packet.kernarg_address ? descriptor.argument_bytes : 0};
  return launch;
}

}  // namespace

void standin::run_dispatch(const Dispatch& dispatch, Lock& lock) {
  const LoadedKernel* loaded = find_kernel(dispatch.packet.kernel_object);
  if (!loaded) return report_fault("a kernel was dispatched after its module was unloaded");
  if (run_builtin_kernel(loaded->name, dispatch.packet, lock)) return;

  const LoadedKernel kernel = *loaded;  // Its module may be unloaded while it runs.
  const Launch launch = launch_of(dispatch.packet, kernel.descriptor);
  trace(kernel.name, dispatch, launch);
  if (kernels_skipped) return;

  const auto registered = host_entries.find({kernel.code_fingerprint, kernel.name});
  if (registered == host_entries.end()) return report_fault("kernel " + kernel.name + " has no CPU build and did not run");
  const HostEntry entry = registered->second;
  lock.unlock();
  const int status = entry(launch.arguments.data(), launch.grid.data(), launch.block.data(),
                           launch.dynamic_shared_bytes, dispatch.cooperative);
  lock.lock();
  if (status != 0) report_fault("kernel " + kernel.name + " faulted with status " + std::to_string(status));
}

extern "C" {

// False if the file is not a code object.
bool standin_register_kernel(const char* file, size_t size, const char* name, HostEntry entry) {
  const std::optional<CodeObject> code = CodeObject::parse({file, size});
  if (!code) return false;
  Lock lock(state_mutex);
  host_entries[{code->fingerprint(), name}] = entry;
  return true;
}

void standin_set_kernels_skipped(bool on) {
  Lock lock(state_mutex);
  kernels_skipped = on;
}

}  // extern "C"
