// Each event is a line of fields separated by spaces, which python/hsa_standin/tracing.py reads.
#include "trace.h"

#include <utility>

using namespace standin;

namespace {

auto& trace_text = immortal<std::string>();
bool tracing = false;

std::string field(const std::string& word) { return word; }
std::string field(uint64_t number) { return std::to_string(number); }
std::string field(const Rows& rows) { return field(address_of(rows.start)); }
std::string field(const Extent& extent) {
  return field(extent.width) + ',' + field(extent.height) + ',' + field(extent.depth);
}
std::string field(const std::array<unsigned, 3>& size) { return field(Extent{size[0], size[1], size[2]}); }

std::string to_hex(std::string_view bytes) {
  constexpr char kDigits[] = "0123456789abcdef";
  std::string text;
  for (unsigned char byte : bytes) text += {kDigits[byte >> 4], kDigits[byte & 15]};
  return text;
}

template <class... Fields>
void add_event(const char* kind, const Fields&... fields) {
  trace_text += (kind + ... + (' ' + field(fields))) + '\n';
}

}  // namespace

void standin::trace(const std::string& kernel, const Dispatch& dispatch, const Launch& launch) {
  if (!tracing) return;
  add_event("kernel", kernel, dispatch.gpu, dispatch.queue, launch.grid, launch.block, launch.dynamic_shared_bytes,
            dispatch.cooperative, to_hex(launch.arguments));
}

void standin::trace(const Copy& copy) {
  if (tracing) add_event("copy", copy.destination, copy.source, copy.extent);
}

void standin::trace(const Fill& fill) {
  if (tracing) add_event("fill", fill.destination, to_hex(fill.pattern), fill.extent);
}

extern "C" {

void standin_start_trace() {
  Lock lock(state_mutex);
  tracing = true;
}

// The text is valid until the thread's next call.
const char* standin_finish_trace() {
  thread_local std::string finished;
  Lock lock(state_mutex);
  tracing = false;
  finished = std::exchange(trace_text, {});
  return finished.c_str();
}

}  // extern "C"
