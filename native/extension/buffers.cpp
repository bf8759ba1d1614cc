#include "buffers.h"

#include <structmember.h>

#include <algorithm>
#include <utility>

namespace {

constexpr int kMemoryType = 2, kDevicePointer = 3, kIsManaged = 8, kHostMemory = 1;  // the same on both vendors

// Buffer and Allocation have __slots__, so a field is at a fixed offset.
PyObject *buffer_type, *exporter_of;
Py_ssize_t allocation_at, address_at, start_at, end_at, closed_at, owner_at, buffer_fields[3], allocation_fields[6];

bool find_offset(PyObject* type, const char* name, Py_ssize_t& offset) {
  auto* member = static_cast<PyMemberDef*>(PyType_GetSlot(reinterpret_cast<PyTypeObject*>(type), Py_tp_members));
  for (; member && member->name; ++member)
    if (!std::strcmp(member->name, name)) return offset = member->offset, true;
  PyErr_Format(PyExc_TypeError, "%R has no slot %s", type, name);
  return false;
}

PyObject* field(PyObject* object, Py_ssize_t offset) {
  return *reinterpret_cast<PyObject**>(reinterpret_cast<char*>(object) + offset);
}

unsigned long long number(PyObject* object, Py_ssize_t offset) {
  return PyLong_AsUnsignedLongLongMask(field(object, offset));
}

template <size_t count>
bool same_fields(PyObject* a, PyObject* b, const Py_ssize_t (&offsets)[count]) {
  return std::all_of(offsets, offsets + count, [&](Py_ssize_t at) {
    return field(a, at) == field(b, at) || PyObject_RichCompareBool(field(a, at), field(b, at), Py_EQ) > 0;
  });
}

struct Tensor {  // DLTensor
  unsigned long long data;
  int32_t device_type, device_id, ndim;
  uint8_t code, bits;
  uint16_t lanes;
  const long long *shape, *strides;
  unsigned long long byte_offset;
};

struct VersionedTensor {  // DLManagedTensorVersioned
  uint32_t major, minor;
  void *context, *deleter;
  uint64_t flags;
  Tensor tensor;
};

struct ExchangeTable {  // DLPackExchangeAPI
  uint32_t major, minor;
  void *older, *allocate, *export_owned, *import_owned;
  int (*describe)(void* array, Tensor* tensor);
};

const ExchangeTable* table_in(PyObject* capsule) {
  constexpr const char* kName = "dlpack_exchange_api";
  auto* table = static_cast<ExchangeTable*>(PyCapsule_IsValid(capsule, kName) ? PyCapsule_GetPointer(capsule, kName) : nullptr);
  return table && table->major == 1 && table->describe ? table : nullptr;
}

const Tensor* writable_tensor_in(PyObject* capsule) {
  constexpr uint64_t kReadOnly = 1;
  if (PyCapsule_IsValid(capsule, "dltensor")) return static_cast<Tensor*>(PyCapsule_GetPointer(capsule, "dltensor"));
  if (!PyCapsule_IsValid(capsule, "dltensor_versioned")) return nullptr;
  auto* managed = static_cast<VersionedTensor*>(PyCapsule_GetPointer(capsule, "dltensor_versioned"));
  return managed->major == 1 && !(managed->flags & kReadOnly) ? &managed->tensor : nullptr;
}

bool matches(const Tensor& tensor, const std::vector<long long>& form) {
  if (form.size() != 4 + 2 * size_t(tensor.ndim) || tensor.device_type != form[0] || tensor.device_id != form[1] ||
      tensor.code != form[2] || tensor.bits != form[3] || tensor.lanes != 1)
    return false;
  long long packed = 1;
  for (int axis = tensor.ndim; axis--; packed *= tensor.shape[axis]) {
    const long long count = tensor.shape[axis], stride = tensor.strides ? tensor.strides[axis] : packed;
    if (count != form[4 + axis] || (count > 1 && stride != form[4 + tensor.ndim + axis])) return false;
  }
  return true;
}

template <class T>
bool read_numbers(PyObject* sequence, std::vector<T>& numbers) {
  numbers.clear();
  for (Py_ssize_t index = 0, count = PySequence_Size(sequence); index < count; ++index)
    if (Reference item{PySequence_GetItem(sequence, index)}) numbers.push_back(PyLong_AsUnsignedLongLongMask(item.get()));
  return !PyErr_Occurred();
}

bool meets(const std::vector<unsigned long long>& starts, const std::vector<unsigned long long>& reaches,
           unsigned long long start, unsigned long long end) {
  const size_t before = std::lower_bound(starts.begin(), starts.end(), end) - starts.begin();
  return before && reaches[before - 1] > start;
}

PyObject* call(PyObject* function, PyObject* argument) { return PyObject_CallFunctionObjArgs(function, argument, nullptr); }

PyObject* exporter_for(PyObject* array) {
  static PyObject *const class_name = PyUnicode_InternFromString("__class__"), *last_kind, *last_exporter;
  if (reinterpret_cast<PyObject*>(Py_TYPE(array)) == last_kind) return Py_NewRef(last_exporter);
  Reference kind(PyObject_GetAttr(array, class_name)), exporter(kind ? call(exporter_of, kind.get()) : nullptr);
  if (!exporter) return nullptr;
  const Reference older[] = {Reference(std::exchange(last_kind, kind.release())),
                             Reference(std::exchange(last_exporter, Py_NewRef(exporter.get())))};
  return exporter.release();
}

// As foreign.capsule_of; or else a tuple of the memory's owner, the array and the table that describes it.
PyObject* export_array(PyObject* array) {
  const Reference exporter(exporter_for(array));
  if (!exporter) return nullptr;
  PyObject *doubts = PyTuple_GetItem(exporter.get(), 0), *steps = PyTuple_GetItem(exporter.get(), 1);
  for (Py_ssize_t index = 0; index < PyTuple_Size(doubts); ++index)
    if (Reference(call(PyTuple_GetItem(doubts, index), array)).get() != Py_False) return nullptr;
  if (PyObject* exchange = PyTuple_GetItem(exporter.get(), 2); exchange != Py_None && table_in(PyTuple_GetItem(exchange, 0))) {
    const Reference owner(call(PyTuple_GetItem(exchange, 1), array));
    return owner ? PyTuple_Pack(3, owner.get(), array, PyTuple_GetItem(exchange, 0)) : nullptr;
  }
  Reference result(Py_NewRef(array));
  for (Py_ssize_t index = 0; result && index < PyTuple_Size(steps); ++index)
    result.reset(call(PyTuple_GetItem(steps, index), result.get()));
  return result && PyCapsule_CheckExact(result.get()) ? result.release() : nullptr;
}

}  // namespace

PyObject* know_buffers(PyObject*, PyObject* arguments) {
  PyObject *buffer, *allocation, *function;
  if (!PyArg_ParseTuple(arguments, "O!O!O", &PyType_Type, &buffer, &PyType_Type, &allocation, &function)) return nullptr;
  bool found = find_offset(buffer, "allocation", allocation_at) && find_offset(buffer, "address", address_at) &&
               find_offset(buffer, "start", start_at) && find_offset(buffer, "end", end_at) &&
               find_offset(allocation, "closed", closed_at) && find_offset(allocation, "owner", owner_at);
  Py_ssize_t* offset = buffer_fields;
  for (const char* name : {"dtype", "shape", "strides"}) found = found && find_offset(buffer, name, *offset++);
  offset = allocation_fields;
  for (const char* name : {"space", "device", "home", "origin", "pooled", "readonly"})
    found = found && find_offset(allocation, name, *offset++);
  if (!found) return nullptr;
  buffer_type = Py_NewRef(buffer), exporter_of = Py_NewRef(function);
  return none();
}

bool is_buffer(PyObject* value) { return reinterpret_cast<PyObject*>(Py_TYPE(value)) == buffer_type; }

PyObject* exported(PyObject* array) {
  PyObject* capsule = export_array(array);
  if (!capsule && PyErr_ExceptionMatches(PyExc_Exception)) PyErr_Clear();  // Python tries again, and says what is wrong
  return capsule;
}

// Zero for memory that the driver does not know.
unsigned long long HostQuery::ask(int attribute, unsigned long long address) const {
  unsigned long long value = 0;
  if (!driver(get_attribute, &value, attribute, address)) return value;
  if (forget_error) driver(forget_error);
  return 0;
}

// And a GPU sees it at the same address.
bool HostQuery::is_pinned(unsigned long long start, unsigned long long nbytes) const {
  return ask(kMemoryType, start) == kHostMemory && ask(kMemoryType, start + nbytes - 1) == kHostMemory &&
         !ask(kIsManaged, start) && (!may_shift || ask(kDevicePointer, start) == start);
}

bool HostQuery::is_pageable(unsigned long long start) const { return !ask(kMemoryType, start); }

bool BufferForm::read(PyObject* form) {
  PyObject *buffer, *numbers;
  Py_ssize_t row;
  if (!PyArg_ParseTuple(form, "O!KnO(KKp)p", buffer_type, &buffer, &alignment, &row, &numbers, &host.get_attribute,
                        &host.forget_error, &host.may_shift, &pinned))
    return false;
  like.reset(Py_NewRef(buffer));
  extent = row, address = number(buffer, address_at);
  below = address - number(buffer, start_at), nbytes = number(buffer, end_at) - number(buffer, start_at);
  return read_numbers(numbers, tensor);
}

bool BufferForm::fits(PyObject* value, unsigned long long& found, PyObject*& owner) const {
  if (is_buffer(value)) {
    PyObject* allocation = field(value, allocation_at);
    // In a large ring these are in no cache, and the misses can overlap.
    for (Py_ssize_t at : {allocation_at, address_at, buffer_fields[1], buffer_fields[2]})
      __builtin_prefetch(field(value, at));
    __builtin_prefetch(field(allocation, owner_at));
    if (field(allocation, closed_at) != Py_False || !same_fields(value, like.get(), buffer_fields) ||
        !same_fields(allocation, field(like.get(), allocation_at), allocation_fields))
      return PyErr_Clear(), false;
    found = number(value, address_at), owner = field(allocation, owner_at);
  } else {
    Tensor described;
    const bool is_lent = PyTuple_CheckExact(value);
    if (is_lent && table_in(PyTuple_GetItem(value, 2))->describe(PyTuple_GetItem(value, 1), &described))
      return PyErr_Clear(), false;
    const Tensor* given = is_lent ? &described : writable_tensor_in(value);
    if (!given || !matches(*given, tensor)) return false;
    found = given->data + given->byte_offset, owner = is_lent ? PyTuple_GetItem(value, 0) : value;
    if (host.get_attribute && !(pinned ? host.is_pinned(found - below, nbytes) : host.is_pageable(found - below)))
      return false;
  }
  return !((found - address) & (alignment - 1));
}

bool Extents::read(PyObject* arguments) {
  PyObject *rows, *a, *b, *c, *d, *known = nullptr;
  harmless.reset();
  if (!PyTuple_Size(arguments)) return true;
  if (!PyArg_ParseTuple(arguments, "OOOOOO!", &rows, &a, &b, &c, &d, &PySet_Type, &known) || !read_numbers(rows, table) ||
      !read_numbers(a, used_starts) || !read_numbers(b, used_reaches) || !read_numbers(c, written_starts) ||
      !read_numbers(d, written_reaches))
    return false;
  harmless.reset(Py_NewRef(known));
  return true;
}

void Extents::move(size_t row, unsigned long long start, unsigned long long nbytes) {
  table[3 * row] = start, table[3 * row + 1] = start + nbytes;
}

bool Extents::is_apart_from_rows(size_t row) const {
  const unsigned long long start = table[3 * row], end = table[3 * row + 1], writes = table[3 * row + 2];
  for (size_t at = 0; at < table.size(); at += 3)
    if (at != 3 * row && table[at] < end && start < table[at + 1] && (writes || table[at + 2])) return false;
  return true;
}

bool Extents::is_apart_from_fixed(size_t row) const {
  const unsigned long long start = table[3 * row], end = table[3 * row + 1], writes = table[3 * row + 2];
  return !meets(used_starts, used_reaches, start, end) || !(writes || meets(written_starts, written_reaches, start, end));
}

std::vector<bool> Extents::lone_rows() const {
  std::vector<std::pair<unsigned long long, size_t>> by_start;
  for (size_t row = 0; 3 * row < table.size(); ++row) by_start.emplace_back(table[3 * row], row);
  std::sort(by_start.begin(), by_start.end());
  std::vector<bool> lone(by_start.size());
  unsigned long long reach = 0;
  for (size_t at = 0; at < by_start.size(); ++at) {
    const auto [start, row] = by_start[at];
    const unsigned long long end = table[3 * row + 1];
    lone[row] = reach <= start && (at + 1 == by_start.size() || end <= by_start[at + 1].first);
    reach = std::max(reach, end);
  }
  return lone;
}

bool Extents::is_known_harmless() const {
  Reference starts(PyTuple_New(table.size() / 3));
  for (size_t row = 0; starts && 3 * row < table.size(); ++row)
    PyTuple_SetItem(starts.get(), row, PyLong_FromUnsignedLongLong(table[3 * row]));
  const bool known = starts && !PyErr_Occurred() && PySet_Contains(harmless.get(), starts.get()) > 0;
  PyErr_Clear();
  return known;
}
