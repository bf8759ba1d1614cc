// Copies that bypass the queues. Only their signals order them.
#include <algorithm>
#include <vector>

#include "scheduler.h"
#include "signals.h"
#include "transfers.h"

using namespace standin;

namespace {

constexpr uint32_t kCopyEngines = HSA_AMD_SDMA_ENGINE_0 | HSA_AMD_SDMA_ENGINE_1;

class PendingCopy : public Engine {
 public:
  PendingCopy(const Copy& copy, std::vector<hsa_signal_t> dependencies, hsa_signal_t completion)
      : copy_(copy), dependencies_(std::move(dependencies)), completion_(completion) {}

  bool has_work() const override { return !done_; }

  std::optional<Ticket> ready() const override {
    const bool blocked = std::any_of(dependencies_.begin(), dependencies_.end(), value_of);
    return blocked ? std::nullopt : std::optional(ticket_);
  }

  void run_next(Lock& lock) override {
    const uint64_t start_time = now();
    perform(copy_, lock);
    done_ = true;
    complete(completion_, start_time);
  }

 private:
  Copy copy_;
  std::vector<hsa_signal_t> dependencies_;
  hsa_signal_t completion_;
  Ticket ticket_ = take_ticket();
  bool done_ = false;
};

hsa_status_t submit(const Copy& copy, uint32_t count, const hsa_signal_t* dependencies, hsa_signal_t completion) {
  Lock lock(state_mutex);
  schedule(std::make_shared<PendingCopy>(copy, std::vector(dependencies, dependencies + count), completion));
  return HSA_STATUS_SUCCESS;
}

Copy linear_copy(void* destination, const void* source, size_t size) {
  return {{static_cast<char*>(destination)}, {static_cast<char*>(const_cast<void*>(source))}, {size}};
}

Rows rows_at(const hsa_pitched_ptr_t& memory, const hsa_dim3_t& offset) {
  Rows rows{static_cast<char*>(memory.base), memory.pitch, memory.slice};
  rows.start = rows.row(offset.y, offset.z) + offset.x;
  return rows;
}

}  // namespace

extern "C" {

hsa_status_t hsa_memory_copy(void* destination, const void* source, size_t size) {
  Lock lock(state_mutex);
  perform(linear_copy(destination, source, size), lock);
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_memory_async_copy(void* destination, hsa_agent_t, const void* source, hsa_agent_t, size_t size,
                                       uint32_t count, const hsa_signal_t* dependencies, hsa_signal_t completion) {
  return submit(linear_copy(destination, source, size), count, dependencies, completion);
}

hsa_status_t hsa_amd_memory_async_copy_on_engine(void* destination, hsa_agent_t, const void* source, hsa_agent_t,
                                                 size_t size, uint32_t count, const hsa_signal_t* dependencies,
                                                 hsa_signal_t completion, hsa_amd_sdma_engine_id_t, bool) {
  return submit(linear_copy(destination, source, size), count, dependencies, completion);
}

hsa_status_t hsa_amd_memory_async_copy_rect(const hsa_pitched_ptr_t* destination, const hsa_dim3_t* destination_offset,
                                            const hsa_pitched_ptr_t* source, const hsa_dim3_t* source_offset,
                                            const hsa_dim3_t* range, hsa_agent_t, hsa_amd_copy_direction_t,
                                            uint32_t count, const hsa_signal_t* dependencies, hsa_signal_t completion) {
  const Copy copy{rows_at(*destination, *destination_offset), rows_at(*source, *source_offset),
                  {range->x, range->y, range->z}};
  return submit(copy, count, dependencies, completion);
}

hsa_status_t hsa_amd_memory_copy_engine_status(hsa_agent_t, hsa_agent_t, uint32_t* free_engines) {
  return answer(free_engines, kCopyEngines);
}

hsa_status_t hsa_amd_memory_get_preferred_copy_engine(hsa_agent_t, hsa_agent_t, uint32_t* engines) {
  return answer(engines, kCopyEngines);
}

}  // extern "C"
