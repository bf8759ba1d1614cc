// Which dicts have changed, as Python itself reports it from 3.12 on.
#pragma once

#include <cstdint>

#include "common.h"

namespace dict_watcher {

bool is_on();

// It rises with each change of a watched dict.
uint64_t now();

// Whether this dict has been watched since that time, and has not changed. From now on it is watched in any case.
// If the answer is yes, the dict's next change or its end raises `broken_promises`, before it takes place.
bool promise_unchanged(PyObject* dict, uint64_t since);

extern uint64_t broken_promises;

}  // namespace dict_watcher
