#include "slots.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <utility>

namespace {

struct Code {
  char letter;
  long long lowest, highest;
};

constexpr Code kCodes[] = {
    {'f', INT64_MIN, INT64_MAX}, {'d', INT64_MIN, INT64_MAX}, {'i', INT32_MIN, INT32_MAX},
    {'I', 0, UINT32_MAX},        {'q', INT64_MIN, INT64_MAX}, {'Q', 0, INT64_MAX},
    {'h', INT16_MIN, INT16_MAX}, {'H', 0, UINT16_MAX},        {'b', INT8_MIN, INT8_MAX},
    {'B', 0, UINT8_MAX},         {'?', 0, 1},                 {'P', 0, INT64_MAX},
};

struct Number {
  long long integer = 0;
  double real = 0;
};

bool read_number(const Slot& slot, PyObject* value, Number& number) {
  if (PyFloat_Check(value)) {
    number.real = PyFloat_AsDouble(value);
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
  for (Py_ssize_t index = 0; index < PyList_Size(terms); ++index) {
    int symbol;
    long long constant;
    if (!PyArg_ParseTuple(PyList_GetItem(terms, index), "CL", &symbol, &constant)) return false;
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

}  // namespace

Slot* Slots::find(PyObject* name) const {
  if (last_found_ && last_found_->name.get() == name) return last_found_;
  auto found = slots_.find(name);
  if (found == slots_.end() && PyUnicode_CheckExact(name)) {
    Py_INCREF(name);
    PyUnicode_InternInPlace(&name);
    found = slots_.find(Reference(name).get());
  }
  return last_found_ = found == slots_.end() ? nullptr : found->second.get();
}

bool Slots::takes_buffer(PyObject* name) const {
  const Slot* slot = find(name);
  return slot && slot->form;
}

bool Slots::define(PyObject* name, PyObject* range, PyObject* form, PyObject* writes) {
  auto slot = std::make_unique<Slot>();
  Py_INCREF(name);
  PyUnicode_InternInPlace(&name);
  slot->name.reset(name);
  slot->integers_only = range != Py_None;
  if (slot->integers_only && !PyArg_ParseTuple(range, "LL", &slot->lowest, &slot->highest)) return false;
  if (form != Py_None && !(slot->form = std::make_unique<BufferForm>())->read(form)) return false;
  for (Py_ssize_t index = 0; index < PyList_Size(writes); ++index) {
    unsigned long long function, node, address;
    PyObject *fields, *kept, *terms;
    int letter, is_size;
    std::vector<Term> formula;
    Py_buffer view;
    if (!PyArg_ParseTuple(PyList_GetItem(writes, index), "(KKy*OO)KCO!p", &function, &node, &view, &fields, &kept,
                          &address, &letter, &PyList_Type, &terms, &is_size))
      return false;
    const auto* arguments = static_cast<const unsigned long long*>(view.buf);
    const size_t count = view.len / sizeof *arguments;
    PyBuffer_Release(&view);
    if (!read_formula(terms, formula)) return false;
    auto code = std::find_if(std::begin(kCodes), std::end(kCodes), [&](Code c) { return c.letter == letter; });
    if (code == std::end(kCodes) || count > Setter::kMaxArguments) {
      PyErr_SetString(PyExc_ValueError, "the value is not a number, or the setter has too many arguments");
      return false;
    }
    Setter& setter = setters_[node];
    setter = {function, node, arguments, count, Reference(Py_NewRef(kept))};
    slot->writes.push_back({&setter, reinterpret_cast<char*>(address), code->letter, formula, bool(is_size)});
    slot->has_sizes |= is_size;
    if (!formula.empty()) continue;
    slot->integers_only |= letter != 'f' && letter != 'd';
    slot->has_float32 |= letter == 'f';
    slot->lowest = std::max(slot->lowest, code->lowest);
    slot->highest = std::min(slot->highest, code->highest);
  }
  forget(name);
  slots_[name] = std::move(slot);
  return true;
}

void Slots::forget(PyObject* name) {
  if (Slot* slot = find(name)) {
    committed_.erase(std::remove(committed_.begin(), committed_.end(), slot), committed_.end());
    last_found_ = nullptr;
    slots_.erase(slot->name.get());
  }
}

void Slots::clear() {
  last_found_ = nullptr;
  queue.clear();
  pending_.clear();
  committed_.clear();
  slots_.clear();
  setters_.clear();
  extents.harmless.reset();
}

bool Slots::write(PyObject* const* names, PyObject* const* values, Py_ssize_t count, long long budget) {
  pending_.clear();
  queue.clear();
  bool buffers = false;
  for (Py_ssize_t index = 0; index < count; ++index) {
    Slot* slot = find(names[index]);
    if (!slot || (budget -= slot->writes.size()) < 0) return false;
    Number number;
    PyObject* owner = nullptr;
    unsigned long long address = 0;
    if (!(slot->form ? slot->form->fits(values[index], address, owner) : read_number(*slot, values[index], number)))
      return false;
    const auto empties = [&](const Write& w) { return w.is_size && !evaluate(w.formula, number.integer).integer; };
    if (slot->has_sizes && std::any_of(slot->writes.begin(), slot->writes.end(), empties)) return false;
    buffers |= bool(slot->form);
    pending_.push_back({slot, values[index], owner, slot->form ? (long long)address : number.integer, number.real});
  }
  if (buffers && !are_apart()) return false;
  for (const Pending& pending : pending_)
    for (const Write& write : pending.slot->writes) {
      const Number plain{pending.integer, pending.real};
      store_number(write.address, write.code, write.formula.empty() ? plain : evaluate(write.formula, pending.integer));
      if (!write.setter->queued) queue.push_back(write.setter);
      write.setter->queued = true;
    }
  for (Setter* setter : queue) setter->queued = false;
  return true;
}

// The extents then have the new buffers. If those may not be taken, Python gives the extents again.
bool Slots::are_apart() {
  if (!extents.harmless) return false;
  for (const Pending& pending : pending_)
    if (const BufferForm* form = pending.slot->form.get())
      extents.move(form->extent, pending.integer - form->below, form->nbytes);
  constexpr size_t kFew = 16;
  const std::vector<bool> lone = pending_.size() > kFew ? extents.lone_rows() : std::vector<bool>();
  const auto is_apart = [&](const Pending& pending) {
    const BufferForm* form = pending.slot->form.get();
    return !form || (((!lone.empty() && lone[form->extent]) || extents.is_apart_from_rows(form->extent)) &&
                     extents.is_apart_from_fixed(form->extent));
  };
  if (std::all_of(pending_.begin(), pending_.end(), is_apart) || extents.is_known_harmless()) return true;
  extents.harmless.reset();
  return false;
}

// Letting go of anything here could run Python code, or free memory that a launch still uses.
void Slots::retire(Reference thing, size_t bytes) {
  if (!thing) return;
  ++unexamined_;
  const auto place = std::lower_bound(replaced_.begin(), replaced_.end(), thing);
  if (place != replaced_.end() && *place == thing) return;
  if (Py_REFCNT(thing.get()) == 1) replaced_bytes_ += bytes;
  replaced_.insert(place, std::move(thing));
}

// Holding what the user holds too costs no memory. Of a large ring, each look takes another sample.
bool Slots::holds_dropped(size_t period) {
  constexpr size_t kSample = 32;
  if (unexamined_ < period) return false;
  unexamined_ = 0;
  const size_t step = replaced_.size() / (kSample + 1) + 1;
  for (size_t at = ++examinations_ % step; at < replaced_.size(); at += step)
    if (Py_REFCNT(replaced_[at].get()) == 1) return true;
  return !fenced.empty();
}

std::vector<Reference> Slots::fence() {
  fenced_bytes_ = std::exchange(replaced_bytes_, 0);
  return std::exchange(fenced, std::exchange(replaced_, {}));
}

void Slots::commit() {
  for (const auto& [slot, value, owner, integer, real] : pending_) {
    if (!slot->value) committed_.push_back(slot);
    Reference old = std::exchange(slot->value, Reference(Py_NewRef(slot->form && !is_buffer(value) ? Py_None : value)));
    if (!slot->form) continue;
    if (Py_REFCNT(old ? old.get() : Py_None) == 1) retire(std::move(old), 0);
    old.reset();
    retire(std::exchange(slot->owner, Reference(Py_NewRef(owner))), slot->form->nbytes);
    slot->address = integer, new_buffers_ = true;
  }
}

bool Slots::hand_over(PyObject* values, PyObject* replaced) {
  for (Slot* slot : committed_) {
    PyObject* before = slot->form ? PyDict_GetItem(values, slot->name.get()) : nullptr;
    Reference entry(Py_BuildValue("OOK", slot->value.get(), slot->owner ? slot->owner.get() : Py_None, slot->address));
    if (!entry || (before && PyList_Append(replaced, before) < 0) ||
        PyDict_SetItem(values, slot->name.get(), entry.get()) < 0)
      return false;
  }
  for (const auto* things : {&replaced_, &fenced})
    for (const Reference& thing : *things)
      if (PyList_Append(replaced, thing.get()) < 0) return false;
  for (Slot* slot : committed_) slot->value.reset(), slot->owner.reset();
  committed_.clear();
  replaced_.clear();
  fenced.clear();
  replaced_bytes_ = fenced_bytes_ = unexamined_ = 0, new_buffers_ = false;
  return true;
}
