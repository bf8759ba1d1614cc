// Hardware queues: rings of 64-byte packets that the runtime writes and the device retires in order.
#include <algorithm>
#include <deque>
#include <map>
#include <vector>

#include "kernels.h"
#include "scheduler.h"
#include "signals.h"

using namespace standin;

namespace {

union alignas(64) Packet {
  uint16_t header;
  hsa_kernel_dispatch_packet_t dispatch;
  hsa_barrier_and_packet_t barrier;
  hsa_amd_barrier_value_packet_t value_barrier;

  // The runtime writes the header last.
  int type() const { return __atomic_load_n(&header, __ATOMIC_ACQUIRE) & ((1 << HSA_PACKET_HEADER_WIDTH_TYPE) - 1); }
};

bool is_open(const hsa_barrier_and_packet_t& barrier) {
  return std::all_of(std::begin(barrier.dep_signal), std::end(barrier.dep_signal),
                     [](hsa_signal_t signal) { return !signal.handle || value_of(signal) == 0; });
}

bool is_open(const hsa_amd_barrier_value_packet_t& barrier) {
  return !barrier.signal.handle ||
         satisfies(value_of(barrier.signal) & barrier.mask, hsa_signal_condition_t(barrier.cond), barrier.value);
}

bool barrier_is_open(const Packet& packet) {
  if (packet.type() == HSA_PACKET_TYPE_BARRIER_AND) return is_open(packet.barrier);
  if (packet.type() == HSA_PACKET_TYPE_VENDOR_SPECIFIC &&
      packet.value_barrier.header.AmdFormat == HSA_AMD_PACKET_TYPE_BARRIER_VALUE) {
    return is_open(packet.value_barrier);
  }
  std::fprintf(stderr, "hsa_standin: packets with header 0x%x are not implemented\n", packet.header);
  std::abort();
}

class Queue : public Engine {
 public:
  Queue(hsa_agent_t agent, uint32_t size, hsa_queue_type32_t type, uint64_t id)
      : gpu_(gpu_of(agent)), packets_(size, Packet{HSA_PACKET_TYPE_INVALID}) {
    doorbell_.kind = AMD_SIGNAL_KIND_DOORBELL;
    doorbell_.queue_ptr = &shared_;
    hsa_queue_t& queue = shared_.hsa_queue;
    queue.type = type;
    queue.features = HSA_QUEUE_FEATURE_KERNEL_DISPATCH;
    queue.base_address = packets_.data();
    queue.doorbell_signal = {address_of(&doorbell_)};
    queue.size = size;
    queue.id = id;
  }

  hsa_queue_t* handle() { return &shared_.hsa_queue; }

  void accept_new_packets() {
    const uint64_t written = __atomic_load_n(&shared_.write_dispatch_id, __ATOMIC_ACQUIRE);
    while (shared_.read_dispatch_id + tickets_.size() < written) tickets_.push_back(take_ticket());
  }

  void destroy() { destroyed_ = true; }

  bool has_work() const override { return !destroyed_ && !tickets_.empty(); }

  std::optional<Ticket> ready() const override {
    const Packet& packet = packets_[head()];
    if (packet.type() == HSA_PACKET_TYPE_INVALID) return std::nullopt;  // Its writer will ring again.
    if (packet.type() == HSA_PACKET_TYPE_KERNEL_DISPATCH) return tickets_.front();
    return barrier_is_open(packet) ? std::optional(kBarrierTicket) : std::nullopt;
  }

  void run_next(Lock& lock) override {
    Packet& packet = packets_[head()];
    const uint64_t start_time = now();
    if (packet.type() == HSA_PACKET_TYPE_KERNEL_DISPATCH) {
      const hsa_queue_t& queue = shared_.hsa_queue;
      run_dispatch({packet.dispatch, gpu_, queue.id, queue.type == HSA_QUEUE_TYPE_COOPERATIVE}, lock);
    }
    const hsa_signal_t completion = packet.barrier.completion_signal;  // In the same place in every packet.
    __atomic_store_n(&packet.header, HSA_PACKET_TYPE_INVALID, __ATOMIC_RELEASE);
    __atomic_add_fetch(&shared_.read_dispatch_id, 1, __ATOMIC_RELEASE);
    tickets_.pop_front();
    complete(completion, start_time);
  }

 private:
  size_t head() const { return shared_.read_dispatch_id % packets_.size(); }

  amd_queue_t shared_{};  // The runtime reads past the hsa_queue_t, into AMD's fields.
  amd_signal_t doorbell_{};
  int gpu_;
  std::vector<Packet> packets_;
  std::deque<Ticket> tickets_;  // One for each packet that is rung and not retired.
  bool destroyed_ = false;
};

auto& queues = immortal<std::map<const hsa_queue_t*, std::shared_ptr<Queue>>>();
uint64_t queues_created = 0;

amd_queue_t* amd_fields(const hsa_queue_t* queue) {
  return reinterpret_cast<amd_queue_t*>(const_cast<hsa_queue_t*>(queue));
}

}  // namespace

void standin::ring_doorbell(amd_queue_t* rung) {
  const std::shared_ptr<Queue>& queue = queues.at(&rung->hsa_queue);
  queue->accept_new_packets();
  schedule(queue);
}

extern "C" {

hsa_status_t hsa_queue_create(hsa_agent_t agent, uint32_t size, hsa_queue_type32_t type,
                              void (*)(hsa_status_t, hsa_queue_t*, void*), void*, uint32_t, uint32_t,
                              hsa_queue_t** handle) {
  Lock lock(state_mutex);
  const auto queue = std::make_shared<Queue>(agent, size, type, queues_created++);
  queues[queue->handle()] = queue;
  return answer(handle, queue->handle());
}

hsa_status_t hsa_queue_destroy(hsa_queue_t* handle) {
  Lock lock(state_mutex);
  const auto removed = queues.extract(handle);
  if (!removed) return HSA_STATUS_ERROR_INVALID_QUEUE;
  removed.mapped()->destroy();
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_queue_set_priority(hsa_queue_t*, hsa_amd_queue_priority_t) { return HSA_STATUS_SUCCESS; }

uint64_t hsa_queue_add_write_index_screlease(const hsa_queue_t* queue, uint64_t count) {
  return __atomic_fetch_add(&amd_fields(queue)->write_dispatch_id, count, __ATOMIC_ACQ_REL);
}

uint64_t hsa_queue_load_write_index_relaxed(const hsa_queue_t* queue) {
  return __atomic_load_n(&amd_fields(queue)->write_dispatch_id, __ATOMIC_ACQUIRE);
}

uint64_t hsa_queue_load_read_index_scacquire(const hsa_queue_t* queue) {
  return __atomic_load_n(&amd_fields(queue)->read_dispatch_id, __ATOMIC_ACQUIRE);
}

uint64_t hsa_queue_load_read_index_relaxed(const hsa_queue_t* queue) {
  return hsa_queue_load_read_index_scacquire(queue);
}

}  // extern "C"
