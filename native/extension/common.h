// The extension reaches both vendors' drivers through function addresses, so it builds with no GPU toolkit.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <cstdint>
#include <cstring>
#include <memory>

struct DropReference {
  void operator()(PyObject* object) const { Py_DECREF(object); }
};
using Reference = std::unique_ptr<PyObject, DropReference>;

template <class... Arguments>
int driver(unsigned long long function, Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

// A kernel node's parameter struct, with its arguments given as one block through the `extra` list.
class KernelParams {
 public:
  KernelParams() = default;
  KernelParams(const KernelParams&) = delete;  // it points into itself

  // `prototype` is the vendor's struct as bytes. Returns false, with an exception set, if it is anything else.
  bool assign(PyObject* prototype, size_t extra_offset, uintptr_t end_mark, const void* arguments, size_t size) {
    if (!PyBytes_Check(prototype) || size_t(PyBytes_GET_SIZE(prototype)) > sizeof fields_ ||
        extra_offset + sizeof(void*) > sizeof fields_) {
      PyErr_SetString(PyExc_TypeError, "expected the bytes of a kernel parameter struct");
      return false;
    }
    std::memcpy(fields_, PyBytes_AS_STRING(prototype), PyBytes_GET_SIZE(prototype));
    size_ = size;
    const uintptr_t extra[] = {1, uintptr_t(arguments), 2, uintptr_t(&size_), end_mark};
    std::memcpy(extra_, extra, sizeof extra);
    const void* list = extra_;
    std::memcpy(fields_ + extra_offset, &list, sizeof list);
    return true;
  }

  const void* get() const { return fields_; }
  char* fields() { return fields_; }
  static constexpr size_t kSize = 72;

 private:
  alignas(8) char fields_[kSize] = {};
  uintptr_t extra_[5] = {};
  size_t size_ = 0;
};

PyObject* add_nodes(PyObject* module, PyObject* arguments);
PyObject* mark_callback_thread(PyObject* module, PyObject* flag);
PyObject* wait_briefly(PyObject* module, PyObject* arguments);
PyObject* make_launcher_type();
