#include "faults.h"

#include <utility>

#include "common.h"

using namespace standin;

namespace {

auto& unread_faults = immortal<std::string>();

}  // namespace

void standin::report_fault(const std::string& message) {
  const std::string line = message + '\n';
  if (unread_faults.find(line) != std::string::npos) return;
  unread_faults += line;
  std::fprintf(stderr, "hsa_standin: %s", line.c_str());
}

// One fault on each line, valid until the thread's next call.
extern "C" const char* standin_take_faults() {
  thread_local std::string taken;
  Lock lock(state_mutex);
  taken = std::exchange(unread_faults, {});
  return taken.c_str();
}
