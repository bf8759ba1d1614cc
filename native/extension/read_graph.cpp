// One question to the driver about many things. backends/gpu/batches.py has the same in Python.
#include <algorithm>
#include <vector>

#include "worker.h"

namespace {

constexpr long long kSubject = -1, kResult = -2, kSecondResult = -3, kResultList = -4, kVariant = -5;
constexpr size_t kMaxResultBytes = 256, kMaxArguments = 4;

struct View : Py_buffer {
  View() : Py_buffer{} {}
  ~View() { PyBuffer_Release(this); }
  const uintptr_t* words() const { return static_cast<const uintptr_t*>(buf); }
  size_t count() const { return len / sizeof(uintptr_t); }
};

}  // namespace

// call_each(function, arguments, variants, subjects, results, stop[, work, set_context, context]) returns the last
// failure. With `work`, it is as `run_beside`.
// Variants are pairs of a value and the size of its result. All are asked of one subject while it is in the cache.
PyObject* call_each(PyObject*, PyObject* given) {
  unsigned long long function, set_context, context;
  PyObject *stated, *work = nullptr;
  View variants, subjects, results;
  int stop;
  if (!PyArg_ParseTuple(given, "KO!y*y*w*p|OKK", &function, &PyTuple_Type, &stated, static_cast<Py_buffer*>(&variants),
                        static_cast<Py_buffer*>(&subjects), static_cast<Py_buffer*>(&results), &stop, &work,
                        &set_context, &context))
    return nullptr;
  const size_t count = PyTuple_Size(stated);
  size_t row_size = 0;
  for (size_t at = 1; at < variants.count(); at += 2) row_size += variants.words()[at];
  if (row_size > kMaxResultBytes || count > kMaxArguments || row_size * subjects.count() != size_t(results.len))
    return PyErr_Format(PyExc_ValueError, "the call is too large");
  alignas(16) char result[kMaxResultBytes];
  char* const result_list[] = {result};
  uintptr_t arguments[kMaxArguments] = {}, unused, *subject = &unused, *variant = &unused;
  for (size_t at = 0; at < count; ++at) {
    const long long value = PyLong_AsLongLong(PyTuple_GetItem(stated, at));
    arguments[at] = value == kResult         ? uintptr_t(result)
                    : value == kSecondResult ? uintptr_t(result + 8)
                    : value == kResultList   ? uintptr_t(result_list)
                                             : value;
    if (value == kSubject) subject = &arguments[at];
    if (value == kVariant) variant = &arguments[at];
  }
  if (PyErr_Occurred()) return nullptr;
  const auto ask = [&] {
    int failure = 0;
    char* out = static_cast<char*>(results.buf);
    for (size_t row = 0; row < subjects.count(); ++row) {
      int status = 0;
      *subject = subjects.words()[row];
      for (size_t at = 1; at < variants.count(); out += variants.words()[at], at += 2) {
        if (stop && status) continue;
        *variant = variants.words()[at - 1];
        std::memset(result, 0, variants.words()[at]);
        if ((status = driver(function, arguments[0], arguments[1], arguments[2], arguments[3])))
          failure = status;
        else
          std::memcpy(out, result, variants.words()[at]);
      }
    }
    return failure;
  };
  if (work) return run_beside(work, set_context, context, ask);
  int failure;
  Py_BEGIN_ALLOW_THREADS
  failure = ask();
  Py_END_ALLOW_THREADS
  return PyLong_FromLong(failure);
}

// read_arguments(pointers, extras, layouts, end_mark) returns a list of bytes. A layout is pairs of offset and size.
PyObject* read_arguments(PyObject*, PyObject* given) {
  View pointers, extras;
  PyObject* layouts;
  unsigned long long end_mark;
  if (!PyArg_ParseTuple(given, "y*y*O!K", static_cast<Py_buffer*>(&pointers), static_cast<Py_buffer*>(&extras),
                        &PyTuple_Type, &layouts, &end_mark))
    return nullptr;
  const size_t count = std::min({pointers.count(), extras.count(), size_t(PyTuple_Size(layouts))});
  Reference blocks(PyList_New(count));
  for (size_t node = 0; blocks && node < count; ++node) {
    char* pairs;
    Py_ssize_t length;
    if (PyBytes_AsStringAndSize(PyTuple_GetItem(layouts, node), &pairs, &length) < 0) return nullptr;
    const auto* layout = reinterpret_cast<const uint32_t(*)[2]>(pairs);
    const size_t arguments = length / sizeof *layout;
    const auto* listed = reinterpret_cast<const char* const*>(pointers.words()[node]);
    const char* buffer = nullptr;
    size_t available = 0, size = 0;
    for (auto* entry = reinterpret_cast<const uintptr_t*>(listed ? 0 : extras.words()[node]); entry && *entry != end_mark; entry += 2) {
      if (*entry == kExtraBuffer) buffer = reinterpret_cast<const char*>(entry[1]);
      if (*entry == kExtraSize) available = *reinterpret_cast<const size_t*>(entry[1]);
    }
    for (size_t at = 0; at < arguments; ++at) size = std::max<size_t>(size, layout[at][0] + layout[at][1]);
    PyObject* block = PyBytes_FromStringAndSize(nullptr, size);
    if (!block) return nullptr;
    PyList_SetItem(blocks.get(), node, block);
    char* bytes = PyBytes_AsString(block);
    std::memset(bytes, 0, size);
    for (size_t at = 0; at < arguments; ++at) {
      const auto [offset, width] = layout[at];
      if (listed)
        std::memcpy(bytes + offset, listed[at], width);
      else if (buffer && offset < available)
        std::memcpy(bytes + offset, buffer + offset, std::min<size_t>(width, available - offset));
    }
  }
  return blocks.release();
}
