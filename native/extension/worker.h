// Driver calls on another thread, while the calling one does other work or stays open to Ctrl-C.
#pragma once

#include <functional>

#include "common.h"

// Runs `job` under a device, and the Python callable `work` meanwhile. Returns the driver's status; or null if `work`
// raised, but only once the job has ended. With None for `work`, Ctrl-C ends the wait, and the job goes on by itself.
// Returns None, with neither done, if no thread can start.
PyObject* run_beside(PyObject* work, unsigned long long set_context, unsigned long long context,
                     std::function<int()> job);
