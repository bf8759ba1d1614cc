// Signals: the counters through which queues, copies and the host wait for one another.
#pragma once

#include "common.h"

namespace standin {

void start_handler_thread();

hsa_signal_value_t value_of(hsa_signal_t signal);
bool satisfies(hsa_signal_value_t value, hsa_signal_condition_t condition, hsa_signal_value_t operand);

// For the rest, the caller holds the lock.

// Marks work that began at `start_time` as done. The signal may be null.
void complete(hsa_signal_t signal, uint64_t start_time);

// Whether a host thread is waiting for a signal that has not come.
bool host_is_blocked();

}  // namespace standin
