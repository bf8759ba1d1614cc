// The extension reaches both vendors' drivers through function addresses, so it builds with no GPU toolkit.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <dlfcn.h>

#include <cstdint>
#include <cstring>
#include <memory>

struct DropReference {
  void operator()(PyObject* object) const { Py_DECREF(object); }
};
using Reference = std::unique_ptr<PyObject, DropReference>;

// Not Py_RETURN_NONE: in 3.12's headers it takes no reference, and the same binary must run on 3.11.
inline PyObject* none() { return Py_NewRef(Py_None); }

// One of Python's public functions, or null if this version lacks it.
template <class Function>
Function* beyond_stable_abi(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

template <class... Arguments>
int driver(unsigned long long function, Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

// Makes a device the thread's for as long as this lives.
class Current {
 public:
  Current(unsigned long long get_context, unsigned long long set_context, unsigned long long context) {
    driver(get_context, &before_);
    if (before_ != context) driver(restore_ = set_context, context);
  }
  Current(const Current&) = delete;
  ~Current() {
    if (restore_) driver(restore_, before_);
  }

 private:
  unsigned long long before_ = 0, restore_ = 0;
};

constexpr uintptr_t kExtraBuffer = 1, kExtraSize = 2;  // the keys of a launch's `extra` list

PyObject* add_nodes(PyObject* module, PyObject* arguments);
PyObject* set_arguments(PyObject* module, PyObject* arguments);
PyObject* instances(PyObject* module, PyObject* arguments);
PyObject* take_instances(PyObject* module, PyObject* arguments);
PyObject* same_launches(PyObject* module, PyObject* arguments);
PyObject* kernel_method(PyObject* module, PyObject* arguments);
PyObject* call_beside(PyObject* module, PyObject* arguments);
PyObject* call_each(PyObject* module, PyObject* arguments);
PyObject* read_arguments(PyObject* module, PyObject* arguments);
PyObject* mark_callback_thread(PyObject* module, PyObject* flag);
PyObject* wait_briefly(PyObject* module, PyObject* arguments);
PyObject* make_launcher_type();
PyObject* attributes_of(PyObject* module, PyObject* object);
PyObject* make_guards_type();
