#include "slots.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

namespace {

struct Code {
  char letter;
  uint32_t size;
  long long lowest, highest;
};

constexpr Code kCodes[] = {
    {'f', 4, INT64_MIN, INT64_MAX}, {'d', 8, INT64_MIN, INT64_MAX}, {'i', 4, INT32_MIN, INT32_MAX},
    {'I', 4, 0, UINT32_MAX},        {'q', 8, INT64_MIN, INT64_MAX}, {'Q', 8, 0, INT64_MAX},
    {'h', 2, INT16_MIN, INT16_MAX}, {'H', 2, 0, UINT16_MAX},        {'b', 1, INT8_MIN, INT8_MAX},
    {'B', 1, 0, UINT8_MAX},         {'?', 1, 0, 1},                 {'P', 8, 0, INT64_MAX},
};

struct Number {
  long long integer = 0;
  double real = 0;
};

bool read_number(const Slot& slot, PyObject* value, Number& number) {
  if (PyFloat_Check(value)) {
    number.real = PyFloat_AS_DOUBLE(value);
    return !slot.integers_only && !(slot.has_float32 && std::isfinite(number.real) && std::fabs(number.real) > FLT_MAX);
  }
  if (!PyLong_Check(value)) return false;
  int overflow;
  number.integer = PyLong_AsLongLongAndOverflow(value, &overflow);
  number.real = double(number.integer);
  return !overflow && slot.lowest <= number.integer && number.integer <= slot.highest;
}

template <class T>
void store(char* place, T value) {
  std::memcpy(place, &value, sizeof value);
}

void store_number(char* place, char code, Number number) {
  switch (code) {
    case 'f': return store(place, float(number.real));
    case 'd': return store(place, number.real);
    case 'i': case 'I': return store(place, uint32_t(number.integer));
    case 'q': case 'Q': case 'P': return store(place, uint64_t(number.integer));
    case 'h': case 'H': return store(place, uint16_t(number.integer));
    default: return store(place, uint8_t(number.integer));
  }
}

constexpr int kMaxDepth = 256;

bool read_formula(PyObject* terms, std::vector<Term>& formula) {
  int depth = 0;
  for (Py_ssize_t index = 0; index < PyList_GET_SIZE(terms); ++index) {
    int symbol;
    long long constant;
    if (!PyArg_ParseTuple(PyList_GET_ITEM(terms, index), "CL", &symbol, &constant)) return false;
    depth += symbol == 'p' || symbol == 'c' ? 1 : -1;
    if (depth < 1 || depth > kMaxDepth) {
      PyErr_SetString(PyExc_ValueError, "the formula is not an expression in postfix order");
      return false;
    }
    formula.push_back({char(symbol), constant});
  }
  return true;
}

Number evaluate(const std::vector<Term>& formula, long long parameter) {
  long long stack[kMaxDepth], *top = stack;
  stack[0] = 0;
  for (const Term& term : formula) {
    if (term.symbol == 'p' || term.symbol == 'c') {
      *top++ = term.symbol == 'p' ? parameter : term.constant;
      continue;
    }
    const long long right = *--top;
    long long& left = top[-1];
    switch (term.symbol) {
      case '+': left += right; break;
      case '-': left -= right; break;
      case '*': left *= right; break;
      default: left = left / right - (left % right < 0);  // rounds down, as Python does; the divisor is positive
    }
  }
  return {stack[0], double(stack[0])};
}

const Offer* offer_for(const Binding& binding, const Slot& slot) {
  for (const Offer& offer : binding)
    if (offer.name == slot.name) return &offer;
  return nullptr;
}

bool is_open(const Offer& offer) {
  static PyObject* const closed = PyUnicode_InternFromString("closed");
  Reference flag(PyObject_GetAttr(offer.allocation.get(), closed));
  if (!flag) PyErr_Clear();
  return flag.get() == Py_False;
}

}  // namespace

Slot* Slots::find(PyObject* name) const {
  if (last_found_ && last_found_->name.get() == name) return last_found_;
  auto found = slots_.find(name);
  if (found == slots_.end() && PyUnicode_CheckExact(name) && !PyUnicode_CHECK_INTERNED(name)) {
    Py_INCREF(name);
    PyUnicode_InternInPlace(&name);
    found = slots_.find(Reference(name).get());
  }
  return last_found_ = found == slots_.end() ? nullptr : found->second.get();
}

bool Slots::teach(PyObject* name, PyObject* range, PyObject* uses, size_t extra_offset, uintptr_t end_mark) {
  auto slot = std::make_unique<Slot>();
  Py_INCREF(name);
  PyUnicode_InternInPlace(&name);
  slot->name.reset(name);
  slot->integers_only = range != Py_None;
  if (slot->integers_only && !PyArg_ParseTuple(range, "LL", &slot->lowest, &slot->highest)) return false;
  for (Py_ssize_t index = 0; index < PyList_GET_SIZE(uses); ++index) {
    unsigned long long node;
    PyObject *prototype, *terms;
    const char* packed;
    Py_ssize_t size;
    unsigned offset;
    int letter, in_arguments;
    std::vector<Term> formula;
    if (!PyArg_ParseTuple(PyList_GET_ITEM(uses, index), "KOy#ICpO!", &node, &prototype, &packed, &size, &offset, &letter,
                          &in_arguments, &PyList_Type, &terms) ||
        !read_formula(terms, formula))
      return false;
    auto code = std::find_if(std::begin(kCodes), std::end(kCodes), [&](Code c) { return c.letter == letter; });
    if (code == std::end(kCodes) || size_t(offset) + code->size > (in_arguments ? size_t(size) : KernelParams::kSize)) {
      PyErr_SetString(PyExc_ValueError, "the argument is not a number within the block");
      return false;
    }
    Site& site = sites_[node];
    site.node = node;
    site.arguments.assign(packed, packed + size);
    if (!site.params.assign(prototype, extra_offset, end_mark, site.arguments.data(), size)) return false;
    slot->uses.push_back({&site, offset, code->letter, bool(in_arguments), formula});
    if (!formula.empty()) continue;
    slot->integers_only |= letter != 'f' && letter != 'd';
    slot->takes_buffer |= letter == 'P';
    slot->has_float32 |= letter == 'f';
    slot->lowest = std::max(slot->lowest, code->lowest);
    slot->highest = std::min(slot->highest, code->highest);
  }
  forget(name);
  slots_[name] = std::move(slot);
  return true;
}

bool Slots::offer(PyObject* bindings) {
  std::vector<Binding> offered;
  for (Py_ssize_t number = 0; number < PyList_Size(bindings); ++number) {
    PyObject* offers = PyList_GET_ITEM(bindings, number);
    Binding& binding = offered.emplace_back();
    for (Py_ssize_t index = 0; index < PyList_Size(offers); ++index) {
      PyObject *name, *buffer, *allocation;
      unsigned long long address;
      if (!PyArg_ParseTuple(PyList_GET_ITEM(offers, index), "UOOK", &name, &buffer, &allocation, &address)) return false;
      Py_INCREF(name);
      PyUnicode_InternInPlace(&name);
      binding.push_back({Reference(name), Reference(Py_NewRef(buffer)), Reference(Py_NewRef(allocation)), address});
    }
  }
  bindings_.swap(offered);
  return !PyErr_Occurred();
}

const Binding* Slots::binding_of(PyObject* const* values, size_t buffers) const {
  for (const Binding& binding : bindings_) {
    bool matches = binding.size() == buffers;
    for (size_t index = 0; matches && index < written_.size(); ++index) {
      if (!written_[index]->takes_buffer) continue;
      const Offer* offer = offer_for(binding, *written_[index]);
      matches = offer && offer->buffer.get() == values[index] && is_open(*offer);
    }
    if (matches) return &binding;
  }
  return nullptr;
}

void Slots::forget(PyObject* name) {
  if (Slot* slot = find(name)) {
    untaken_.erase(std::remove(untaken_.begin(), untaken_.end(), slot), untaken_.end());
    last_found_ = nullptr;
    slots_.erase(slot->name.get());
  }
}

void Slots::clear() {
  last_found_ = nullptr;
  queue.clear();
  written_.clear();
  untaken_.clear();
  slots_.clear();
  sites_.clear();
}

bool Slots::write(PyObject* const* names, PyObject* const* values, Py_ssize_t count, long long budget) {
  written_.clear();
  queue.clear();
  Number number;
  size_t buffers = 0;
  for (Py_ssize_t index = 0; index < count; ++index) {
    Slot* slot = find(names[index]);
    if (!slot || (budget -= slot->uses.size()) < 0) return false;
    if (!slot->takes_buffer && !read_number(*slot, values[index], number)) return false;
    buffers += slot->takes_buffer;
    written_.push_back(slot);
  }
  const Binding* binding = buffers ? binding_of(values, buffers) : nullptr;
  if (buffers && !binding) return false;
  for (Py_ssize_t index = 0; index < count; ++index) {
    if (written_[index]->takes_buffer)
      number.integer = offer_for(*binding, *written_[index])->address;
    else if (count > 1)
      read_number(*written_[index], values[index], number);
    for (const Use& use : written_[index]->uses) {
      char* block = use.in_arguments ? use.site->arguments.data() : use.site->params.fields();
      store_number(block + use.offset, use.code, use.formula.empty() ? number : evaluate(use.formula, number.integer));
      if (!use.site->queued) queue.push_back(use.site);
      use.site->queued = true;
    }
  }
  for (Site* site : queue) site->queued = false;
  return true;
}

void Slots::commit(PyObject* const* values) {
  for (Slot* slot : written_) {
    if (!slot->value) untaken_.push_back(slot);
    slot->value.reset(Py_NewRef(*values++));
  }
}

PyObject* Slots::take_values() {
  Reference values(PyDict_New());
  for (Slot* slot : untaken_)
    if (!values || PyDict_SetItem(values.get(), slot->name.get(), slot->value.get()) < 0) return nullptr;
  for (Slot* slot : untaken_) slot->value.reset();
  untaken_.clear();
  return values.release();
}
