#include "scheduler.h"

#include <algorithm>
#include <condition_variable>
#include <thread>
#include <vector>

#include "signals.h"

using namespace standin;

namespace {

// How long the reversed schedule lets work gather when the host polls instead of waiting.
constexpr std::chrono::milliseconds kGatherTime{50};

auto& busy_engines = immortal<std::vector<std::shared_ptr<Engine>>>();
auto& device_wakeup = immortal<std::condition_variable>();
Ticket last_ticket = kBarrierTicket;
std::chrono::steady_clock::time_point gather_until;
bool paused = false;
bool reversed = false;

std::shared_ptr<Engine> choose_engine() {
  std::shared_ptr<Engine> chosen;
  Ticket chosen_ticket{};
  for (const auto& engine : busy_engines) {
    const std::optional<Ticket> ticket = engine->ready();
    if (!ticket) continue;
    if (*ticket == kBarrierTicket) return engine;
    if (!chosen || (reversed ? *ticket > chosen_ticket : *ticket < chosen_ticket)) {
      chosen = engine;
      chosen_ticket = *ticket;
    }
  }
  return chosen;
}

// Later work can only overtake earlier work that has not yet run.
bool gathering() { return reversed && !host_is_blocked() && std::chrono::steady_clock::now() < gather_until; }

void run_device() {
  Lock lock(state_mutex);
  while (true) {
    std::erase_if(busy_engines, [](const auto& engine) { return !engine->has_work(); });
    const std::shared_ptr<Engine> engine = paused ? nullptr : choose_engine();
    if (!engine) {
      device_wakeup.wait(lock);
    } else if (gathering()) {
      device_wakeup.wait_for(lock, kGatherTime);
    } else {
      engine->run_next(lock);
    }
  }
}

}  // namespace

void standin::start_device_thread() { std::thread(run_device).detach(); }

Ticket standin::take_ticket() {
  if (reversed) gather_until = std::chrono::steady_clock::now() + kGatherTime;
  return ++last_ticket;
}

void standin::schedule(std::shared_ptr<Engine> engine) {
  if (std::find(busy_engines.begin(), busy_engines.end(), engine) == busy_engines.end()) {
    busy_engines.push_back(std::move(engine));
  }
  wake_device();
}

void standin::wake_device() {
  if (!busy_engines.empty()) device_wakeup.notify_one();
}

extern "C" {

void standin_set_paused(bool on) {
  Lock lock(state_mutex);
  paused = on;
  wake_device();
}

void standin_set_reversed(bool on) {
  Lock lock(state_mutex);
  reversed = on;
  wake_device();
}

}  // extern "C"
