// A short wait, with no Python code and without the GIL.
#include <chrono>

#include "common.h"

// wait_briefly(get_context, set_context, context, query, synchronize, handle, seconds) returns the driver's status,
// which is "not ready" if the time ran out. No driver's wait can be interrupted, so it asks before it waits.
PyObject* wait_briefly(PyObject*, PyObject* arguments) {
  constexpr int kNotReady = 600;
  unsigned long long get_context, set_context, context, query, synchronize, handle;
  double seconds;
  if (!PyArg_ParseTuple(arguments, "KKKKKKd", &get_context, &set_context, &context, &query, &synchronize, &handle,
                        &seconds))
    return nullptr;
  int status;
  Py_BEGIN_ALLOW_THREADS
  unsigned long long before = 0;
  driver(get_context, &before);
  if (before != context) driver(set_context, context);
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  do status = driver(query, handle);
  while (status == kNotReady && std::chrono::steady_clock::now() < deadline);
  if (!status) status = driver(synchronize, handle);
  if (before != context) driver(set_context, before);
  Py_END_ALLOW_THREADS
  return PyLong_FromLong(status);
}
