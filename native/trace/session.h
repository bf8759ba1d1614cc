// What all traced processes share with the tracer: a folder of messages, and a page of counters that outlives a crash.
#pragma once

#include <atomic>
#include <cstdint>

enum Activity { kCaptures, kInstantiations, kUpdates, kNodeChanges, kLaunches, kActivities };

struct Tally {
  std::atomic<uint64_t> calls, failures, nanoseconds;
};

// src/hipgraphs/trace/session.py has the same layout.
struct Counters {
  uint64_t count_launches;
  uint64_t backlog_limit;
  std::atomic<uint64_t> bytes_read;
  std::atomic<uint64_t> bytes_sent;
  std::atomic<uint64_t> messages_begun;
  std::atomic<uint64_t> messages_sent;
  std::atomic<uint64_t> messages_lost;
  Tally tallies[kActivities];
};

// Null if there is no tracer, or no longer one.
Counters* session();
const char* session_folder();

// Waits while the tracer is too far behind, which bounds the disk in use. False if it has gone.
bool wait_for_room();
