#include "hip_devices.h"

#include <atomic>

#include "abi.h"

namespace {

// Each word is a handle, with its device in the bits that no address uses. A collision forgets the older.
constexpr int kDeviceShift = 56;
constexpr Word kHandleMask = (Word{1} << kDeviceShift) - 1;
std::atomic<Word> table[262139];

std::atomic<Word>& slot_of(Word handle) { return table[handle % (sizeof table / sizeof *table)]; }

}  // namespace

void remember_device(const Call& call) {
  Word first = call.arguments[0], second = call.arguments[1];
  bool captured = call.entry.kind == Kind::end_capture;
  auto made = reinterpret_cast<Word*>(captured ? second : first);
  if (call.driver.vendor != Vendor::hip || !made) return;
  int device = kUnknownDevice;
  if (call.entry.kind == Kind::clone) {
    device = device_of(second);
  } else if (captured && first > abi::kPerThreadStream) {
    device = Driver::call(call.driver.find("GetStreamDeviceId"), first);
  } else {
    Driver::call(call.driver.find("GetDevice"), &device);
  }
  slot_of(*made) = device < 0 ? 0 : (*made & kHandleMask) | Word(device) << kDeviceShift;
}

int device_of(Word handle) {
  Word held = slot_of(handle);
  return handle && (held & kHandleMask) == (handle & kHandleMask) ? int(held >> kDeviceShift) : kUnknownDevice;
}
