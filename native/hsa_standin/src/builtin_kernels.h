// The kernels that the runtime itself launches to fill and copy memory.
#pragma once

#include <string_view>

#include "common.h"

namespace standin {

// Does what the named kernel would do. False if it is not one of those emulated here.
bool run_builtin_kernel(std::string_view name, const hsa_kernel_dispatch_packet_t& packet, Lock& lock);

}  // namespace standin
