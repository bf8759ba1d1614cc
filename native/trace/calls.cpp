#include "calls.h"

#include <errno.h>
#include <pthread.h>
#include <time.h>

#include <cstring>
#include <initializer_list>

#include "abi.h"
#include "caller.h"
#include "graphs.h"
#include "hip_devices.h"
#include "message.h"
#include "session.h"

namespace {

uint64_t now() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * uint64_t{1'000'000'000} + time.tv_nsec;
}

struct Outcome {
  int status;
  uint64_t nanoseconds;
};

Outcome count(Counters& shared, Activity activity, const Call& call, uint64_t start) {
  Outcome outcome{call.make(), now() - start};
  Tally& tally = shared.tallies[activity];
  tally.calls += 1, tally.nanoseconds += outcome.nanoseconds;
  if (outcome.status) tally.failures += 1;
  return outcome;
}

void add_outcome(Message& message, Outcome outcome) {
  message.add_number("status", outcome.status);
  message.add_number("nanoseconds", outcome.nanoseconds);
}

void add_call(Message& message, const Call& call) {
  message.add("function", 0, 0, call.entry.name, strlen(call.entry.name));
  add_caller(message);
}

// When each open capture began. One may end on another thread, but the per-thread stream has one handle for all.
class Captures {
 public:
  void begin(Word stream, uint64_t time) {
    Word key = key_of(stream);
    for (Word wanted : {key, Word{0}}) {
      for (auto& capture : open_) {
        if (Word found = wanted; capture.key.compare_exchange_strong(found, key)) {
          capture.start = time;
          return;
        }
      }
    }
  }

  uint64_t end(Word stream) {
    for (auto& capture : open_) {
      if (capture.key != key_of(stream)) continue;
      uint64_t start = capture.start;
      capture.key = 0;
      return start;
    }
    return now();
  }

 private:
  static Word key_of(Word stream) { return stream <= abi::kPerThreadStream ? Word(pthread_self()) : stream; }

  struct {
    std::atomic<Word> key, start;
  } open_[256];
} captures;

// The executables whose nodes have been changed since they were given a graph. A collision only repeats a message.
std::atomic<Word> changed[1021];

std::atomic<Word>& changed_slot(Word executable) { return changed[executable % (sizeof changed / sizeof *changed)]; }

int begin_capture(const Call& call) {
  uint64_t start = now();
  int status = call.make();
  if (!status) captures.begin(call.arguments[0], start);
  return status;
}

Word flags_of(const Call& call) {
  Word third = call.arguments[2];
  if (call.entry.kind == Kind::instantiate_with_flags) return third;
  if (call.entry.kind != Kind::instantiate_with_params || !third) return 0;
  return call.driver.vendor == Vendor::cuda ? reinterpret_cast<abi::CudaInstantiateParams*>(third)->flags
                                            : reinterpret_cast<abi::HipInstantiateParams*>(third)->flags;
}

int instantiate(Counters& shared, const Call& call) {
  Message message("instantiate", call.driver.vendor);
  add_call(message, call);
  message.add_number("flags", flags_of(call));
  add_graph(message, call.driver, call.arguments[1]);
  message.save();
  Outcome outcome = count(shared, kInstantiations, call, now());
  if (!outcome.status) {
    Word executable = *reinterpret_cast<Word*>(call.arguments[0]);
    message.add_number("executable", executable);
    changed_slot(executable) = 0;
  }
  add_outcome(message, outcome);
  message.send();
  return outcome.status;
}

// The driver writes the result only when it refuses.
void add_refusal(Message& message, const Call& call) {
  bool with_info = call.entry.kind == Kind::update_with_info;
  Word third = call.arguments[2], result = with_info ? third : call.arguments[3];
  if (result) message.add_number("result", *reinterpret_cast<int*>(result));
  if (third && with_info) message.add_number("node", reinterpret_cast<abi::CudaUpdateInfo*>(third)->node);
  if (third && !with_info) message.add_number("node", *reinterpret_cast<Word*>(third));
}

int update(Counters& shared, const Call& call) {
  Message message("update", call.driver.vendor);
  add_call(message, call);
  message.add_number("executable", call.arguments[0]);
  add_graph(message, call.driver, call.arguments[1]);
  message.save();
  Outcome outcome = count(shared, kUpdates, call, now());
  if (outcome.status == abi::kUpdateFailure) add_refusal(message, call);
  changed_slot(call.arguments[0]) = 0;
  add_outcome(message, outcome);
  message.send();
  return outcome.status;
}

// A program may change thousands of nodes for each launch, so only the first change and the failures are sent.
int change_node(Counters& shared, const Call& call) {
  Word executable = call.arguments[0];
  Outcome outcome = count(shared, kNodeChanges, call, now());
  if ((outcome.status || changed_slot(executable).exchange(executable) != executable) && wait_for_room()) {
    Message message("change", call.driver.vendor);
    if (outcome.status) add_call(message, call);
    message.add_number("executable", executable);
    add_outcome(message, outcome);
    message.send();
  }
  return outcome.status;
}

// Sent first, because another thread may be given the same handle as soon as it is free.
int destroy(const Call& call) {
  Message message("destroy", call.driver.vendor);
  message.add_number("executable", call.arguments[0]);
  message.send();
  return call.make();
}

int made(const Call& call, int status) {
  if (!status) remember_device(call);
  return status;
}

int dispatch(Counters& shared, const Call& call) {
  switch (call.entry.kind) {
    case Kind::begin_capture:
      return begin_capture(call);
    case Kind::end_capture:
      return made(call, count(shared, kCaptures, call, captures.end(call.arguments[0])).status);
    case Kind::create:
    case Kind::clone:
      return made(call, call.make());
    case Kind::instantiate:
    case Kind::instantiate_with_flags:
    case Kind::instantiate_with_params:
      return wait_for_room() ? instantiate(shared, call) : call.make();
    case Kind::update:
    case Kind::update_with_info:
      return wait_for_room() ? update(shared, call) : call.make();
    case Kind::change_node:
      return change_node(shared, call);
    case Kind::destroy:
      return wait_for_room() ? destroy(call) : call.make();
    case Kind::launch:
      return count(shared, kLaunches, call, now()).status;
    case Kind::look_up:
      break;
  }
  return call.make();
}

}  // namespace

int watch(const Call& call) {
  // A library of stubs, or another tool, can lead one call through here twice.
  static thread_local bool inside;
  Counters* shared = session();
  if (!shared || inside) return call.make();
  int saved_errno = errno;
  inside = true;
  int status = dispatch(*shared, call);
  inside = false;
  errno = saved_errno;
  return status;
}
