// The one thread that does the work of every GPU, and the order in which it does it.
#pragma once

#include <memory>
#include <optional>

#include "common.h"

namespace standin {

// Numbers work in the order that the host submitted it.
using Ticket = uint64_t;
constexpr Ticket kBarrierTicket = 0;  // A barrier only lets other work start, so it always goes first.

// A source of work that runs in order: a queue, or a single copy. Called with the lock held.
class Engine {
 public:
  virtual ~Engine() = default;

  virtual bool has_work() const = 0;
  // The ticket of the next piece of work, if it can start now.
  virtual std::optional<Ticket> ready() const = 0;
  // Does that piece, releasing the lock meanwhile.
  virtual void run_next(Lock& lock) = 0;
};

void start_device_thread();

// For the rest, the caller holds the lock.
Ticket take_ticket();
// Hands over an engine that has just got work. It is let go when it has none left.
void schedule(std::shared_ptr<Engine> engine);
// Says that waiting work may now be able to start.
void wake_device();
void ring_doorbell(amd_queue_t* queue);

}  // namespace standin
