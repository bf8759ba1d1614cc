// Each struct is a kernel's parameter list, from rocclr/device/blitcl.cpp in AMD's runtime.
// Sizes come from the arguments and the grid as on a GPU, so a wrong size from the runtime shows.
#include "builtin_kernels.h"

#include <algorithm>

#include "transfers.h"

using namespace standin;

namespace {

struct alignas(32) Ulong4 {
  uint64_t x, y, z, w;
};

struct FillArguments {
  char* start;
  const char* pattern;
  uint32_t pattern_units;
  uint32_t unit_size;
  char* end;
};

struct Fill2DArguments {
  char* start_by_unit[4];  // For units of 1, 2, 4 and 8 bytes. The widest that is not null is used.
  const char* pattern;
  uint32_t pattern_units;
  uint64_t offset, width, height, pitch;  // In units.
};

struct CopyArguments {
  char* source;
  char* destination;
  uint64_t size;
};

struct CopyRectArguments {
  char* source;
  char* destination;
  Ulong4 source_layout, destination_layout;  // Pitch, slice pitch and offset, in units.
  Ulong4 size;                               // In units, then the unit's size.
};

template <class Arguments>
Arguments arguments_of(const hsa_kernel_dispatch_packet_t& packet) {
  Arguments arguments;
  std::memcpy(&arguments, packet.kernarg_address, sizeof arguments);
  return arguments;
}

// The part of a box of units that the grid covers, at one work-item for each unit.
Extent covered(const hsa_kernel_dispatch_packet_t& packet, const Ulong4& box, size_t unit) {
  return {std::min<size_t>(box.x, packet.grid_size_x) * unit, std::min<size_t>(box.y, packet.grid_size_y),
          std::min<size_t>(box.z, packet.grid_size_z)};
}

Fill linear_fill(const hsa_kernel_dispatch_packet_t& packet) {
  const auto fill = arguments_of<FillArguments>(packet);
  const size_t pattern_size = fill.pattern_units * fill.unit_size;
  const size_t repeats = (fill.end - fill.start + pattern_size - 1) / pattern_size;
  return {{fill.start}, {fill.pattern, pattern_size}, {repeats * pattern_size}};
}

Fill rect_fill(const hsa_kernel_dispatch_packet_t& packet) {
  const auto fill = arguments_of<Fill2DArguments>(packet);
  int widest = 3;
  while (widest > 0 && !fill.start_by_unit[widest]) --widest;
  const size_t unit = size_t{1} << widest;
  return {{fill.start_by_unit[widest] + fill.offset * unit, fill.pitch * unit},
          {fill.pattern, fill.pattern_units * unit},
          covered(packet, {fill.width, fill.height, 1, 0}, unit)};
}

Copy contiguous_copy(const hsa_kernel_dispatch_packet_t& packet) {
  const auto copy = arguments_of<CopyArguments>(packet);
  return {{copy.destination}, {copy.source}, {copy.size}};
}

Copy rect_copy(const hsa_kernel_dispatch_packet_t& packet) {
  const auto copy = arguments_of<CopyRectArguments>(packet);
  const size_t unit = copy.size.w;
  const auto rows = [unit](char* base, const Ulong4& layout) {
    return Rows{base + layout.z * unit, layout.x * unit, layout.y * unit};
  };
  return {rows(copy.destination, copy.destination_layout), rows(copy.source, copy.source_layout),
          covered(packet, copy.size, unit)};
}

}  // namespace

bool standin::run_builtin_kernel(std::string_view name, const hsa_kernel_dispatch_packet_t& packet, Lock& lock) {
  if (name == "__amd_rocclr_fillBufferAligned") {
    perform(linear_fill(packet), lock);
  } else if (name == "__amd_rocclr_fillBufferAligned2D") {
    perform(rect_fill(packet), lock);
  } else if (name == "__amd_rocclr_copyBuffer") {
    perform(contiguous_copy(packet), lock);
  } else if (name == "__amd_rocclr_copyBufferRect" || name == "__amd_rocclr_copyBufferRectAligned") {
    perform(rect_copy(packet), lock);
  } else {
    // These prepare a GPU's malloc heap and its grid barrier, which CPU builds do not use.
    return name == "__amd_rocclr_initHeap" || name == "__amd_rocclr_gwsInit";
  }
  return true;
}
