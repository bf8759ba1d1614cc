#include "signals.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <list>
#include <thread>
#include <vector>

#include "scheduler.h"

using namespace standin;

namespace {

struct Handler {
  hsa_signal_condition_t condition;
  hsa_signal_value_t operand;
  hsa_amd_signal_handler function;
  void* argument;
};

// The runtime reads timestamps through the handle, so a signal starts with AMD's layout.
struct Signal : amd_signal_t {
  int references;  // One for its creator, one for each handler.
  std::vector<Handler> handlers;

  hsa_signal_t handle() const { return {address_of(this)}; }
};

struct Waiter {
  hsa_signal_t signal;
  hsa_signal_condition_t condition;
  hsa_signal_value_t operand;
  std::condition_variable wakeup;

  bool satisfied() const { return satisfies(value_of(signal), condition, operand); }
};

struct DueHandler {
  Signal* signal;
  hsa_signal_value_t value;
  Handler handler;
};

// Destroyed signals are reused and never freed, because a queued packet may still name one.
auto& spare_signals = immortal<std::deque<Signal*>>();
auto& waiters = immortal<std::list<Waiter*>>();
auto& due_handlers = immortal<std::deque<DueHandler>>();
auto& handler_became_due = immortal<std::condition_variable>();

void release(Signal* signal) {
  if (--signal->references == 0) spare_signals.push_back(signal);
}

void collect_due_handlers(Signal* signal) {
  const hsa_signal_value_t value = value_of(signal->handle());
  const size_t collected = std::erase_if(signal->handlers, [&](const Handler& handler) {
    const bool due = satisfies(value, handler.condition, handler.operand);
    if (due) due_handlers.push_back({signal, value, handler});
    return due;
  });
  if (collected > 0) handler_became_due.notify_one();
}

void announce_change(Signal* signal) {
  collect_due_handlers(signal);
  for (Waiter* waiter : waiters) {
    if (waiter->satisfied()) waiter->wakeup.notify_one();
  }
  wake_device();
}

void add(Signal* signal, hsa_signal_value_t amount) {
  __atomic_add_fetch(&signal->value, amount, __ATOMIC_ACQ_REL);
  announce_change(signal);
}

// Handlers have a thread of their own because they may wait for the device.
void run_handlers() {
  Lock lock(state_mutex);
  while (true) {
    handler_became_due.wait(lock, [] { return !due_handlers.empty(); });
    const auto [signal, value, handler] = due_handlers.front();
    due_handlers.pop_front();
    lock.unlock();
    const bool keep_watching = handler.function(value, handler.argument);
    lock.lock();
    if (keep_watching) {
      signal->handlers.push_back(handler);
      collect_due_handlers(signal);
    } else {
      release(signal);
    }
  }
}

}  // namespace

void standin::start_handler_thread() { std::thread(run_handlers).detach(); }

hsa_signal_value_t standin::value_of(hsa_signal_t signal) {
  return __atomic_load_n(&from_handle<Signal>(signal)->value, __ATOMIC_ACQUIRE);
}

bool standin::satisfies(hsa_signal_value_t value, hsa_signal_condition_t condition, hsa_signal_value_t operand) {
  switch (condition) {
    case HSA_SIGNAL_CONDITION_EQ:
      return value == operand;
    case HSA_SIGNAL_CONDITION_NE:
      return value != operand;
    case HSA_SIGNAL_CONDITION_LT:
      return value < operand;
    default:
      return value >= operand;
  }
}

void standin::complete(hsa_signal_t handle, uint64_t start_time) {
  Signal* signal = from_handle<Signal>(handle);
  if (!signal) return;
  signal->start_ts = start_time;
  signal->end_ts = now();
  add(signal, -1);
}

bool standin::host_is_blocked() {
  return std::any_of(waiters.begin(), waiters.end(), [](const Waiter* waiter) { return !waiter->satisfied(); });
}

extern "C" {

hsa_status_t hsa_signal_create(hsa_signal_value_t value, uint32_t, const hsa_agent_t*, hsa_signal_t* handle) {
  Lock lock(state_mutex);
  if (spare_signals.empty()) spare_signals.push_back(new Signal{});
  Signal* signal = spare_signals.front();
  spare_signals.pop_front();
  *signal = {};
  signal->kind = AMD_SIGNAL_KIND_USER;
  signal->value = value;
  signal->references = 1;
  return answer(handle, signal->handle());
}

hsa_status_t hsa_amd_signal_create(hsa_signal_value_t value, uint32_t consumer_count, const hsa_agent_t* consumers,
                                   uint64_t, hsa_signal_t* handle) {
  return hsa_signal_create(value, consumer_count, consumers, handle);
}

hsa_status_t hsa_signal_destroy(hsa_signal_t handle) {
  Lock lock(state_mutex);
  Signal* signal = from_handle<Signal>(handle);
  if (!signal || signal->references == 0) return HSA_STATUS_ERROR_INVALID_SIGNAL;
  release(signal);
  return HSA_STATUS_SUCCESS;
}

hsa_signal_value_t hsa_signal_load_relaxed(hsa_signal_t signal) { return value_of(signal); }
hsa_signal_value_t hsa_signal_load_scacquire(hsa_signal_t signal) { return value_of(signal); }

void hsa_signal_silent_store_relaxed(hsa_signal_t signal, hsa_signal_value_t value) {
  __atomic_store_n(&from_handle<Signal>(signal)->value, value, __ATOMIC_RELEASE);
}

void hsa_signal_store_screlease(hsa_signal_t handle, hsa_signal_value_t value) {
  Lock lock(state_mutex);
  Signal* signal = from_handle<Signal>(handle);
  if (signal->kind == AMD_SIGNAL_KIND_DOORBELL) return ring_doorbell(signal->queue_ptr);
  hsa_signal_silent_store_relaxed(handle, value);
  announce_change(signal);
}

void hsa_signal_store_relaxed(hsa_signal_t signal, hsa_signal_value_t value) {
  hsa_signal_store_screlease(signal, value);
}

void hsa_signal_add_relaxed(hsa_signal_t signal, hsa_signal_value_t amount) {
  Lock lock(state_mutex);
  add(from_handle<Signal>(signal), amount);
}

void hsa_signal_subtract_relaxed(hsa_signal_t signal, hsa_signal_value_t amount) {
  hsa_signal_add_relaxed(signal, -amount);
}

// Sleeps even when asked to spin, since the pretend GPUs need the processor.
hsa_signal_value_t hsa_signal_wait_scacquire(hsa_signal_t signal, hsa_signal_condition_t condition,
                                             hsa_signal_value_t operand, uint64_t timeout, hsa_wait_state_t) {
  constexpr uint64_t kForever = kTicksPerSecond * 60 * 60 * 24 * 365;  // More would overflow the clock.
  Waiter waiter{signal, condition, operand, {}};
  Lock lock(state_mutex);
  if (!waiter.satisfied()) {
    const auto entry = waiters.insert(waiters.end(), &waiter);
    wake_device();
    waiter.wakeup.wait_for(lock, std::chrono::nanoseconds(std::min(timeout, kForever)),
                           [&] { return waiter.satisfied(); });
    waiters.erase(entry);
  }
  return value_of(signal);
}

hsa_status_t hsa_amd_signal_async_handler(hsa_signal_t handle, hsa_signal_condition_t condition,
                                          hsa_signal_value_t operand, hsa_amd_signal_handler function, void* argument) {
  Lock lock(state_mutex);
  Signal* signal = from_handle<Signal>(handle);
  ++signal->references;
  signal->handlers.push_back({condition, operand, function, argument});
  collect_due_handlers(signal);
  return HSA_STATUS_SUCCESS;
}

// Timestamps are always taken.
hsa_status_t hsa_amd_profiling_set_profiler_enabled(hsa_queue_t*, int) { return HSA_STATUS_SUCCESS; }
hsa_status_t hsa_amd_profiling_async_copy_enable(bool) { return HSA_STATUS_SUCCESS; }

hsa_status_t hsa_amd_profiling_get_dispatch_time(hsa_agent_t, hsa_signal_t handle,
                                                 hsa_amd_profiling_dispatch_time_t* time) {
  const Signal* signal = from_handle<Signal>(handle);
  *time = {signal->start_ts, signal->end_ts};
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_profiling_get_async_copy_time(hsa_signal_t handle, hsa_amd_profiling_async_copy_time_t* time) {
  const Signal* signal = from_handle<Signal>(handle);
  *time = {signal->start_ts, signal->end_ts};
  return HSA_STATUS_SUCCESS;
}

}  // extern "C"
