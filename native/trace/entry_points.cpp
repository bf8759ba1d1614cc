// The three ways in which a program reaches a driver's function: by linking it, by dlsym, and by asking the driver.
// The first finds this preloaded library's export of that name. The other two are given a thunk.
//
// No callback slot of CUPTI or of HIP is taken, so a profiler can have it.
#include <dlfcn.h>
#include <link.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <initializer_list>
#include <utility>

#include "abi.h"
#include "calls.h"
#include "session.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace {

enum Index {
#define ENTRY(name, kind) k_##name,
#include "entry_points.def"
#undef ENTRY
  kEntryPoints
};

constexpr EntryPoint kEntries[] = {
#define ENTRY(name, kind) {#name, Kind::kind},
#include "entry_points.def"
#undef ENTRY
};

using Dlsym = void* (*)(void*, const char*);

Dlsym next_dlsym() {
  static std::atomic<Dlsym> found;
  for (const char* version : {"GLIBC_2.34", "GLIBC_2.17", "GLIBC_2.2.5"}) {
    if (!found) found = reinterpret_cast<Dlsym>(dlvsym(RTLD_NEXT, "dlsym", version));
  }
  return found;
}

// A sanitizer calls dlsym before its strcmp works.
const EntryPoint* entry_named(const char* name) {
  if (!name || !((name[0] == 'c' && name[1] == 'u') || (name[0] == 'h' && name[1] == 'i'))) return nullptr;
  for (const EntryPoint& entry : kEntries) {
    if (!strcmp(entry.name, name)) return &entry;
  }
  return nullptr;
}

Vendor vendor_of(const EntryPoint& entry) { return entry.name[0] == 'c' ? Vendor::cuda : Vendor::hip; }

bool is_driver(const char* path, Vendor vendor) {
  const char *slash = strrchr(path, '/'), *name = vendor == Vendor::cuda ? "libcuda.so" : "libamdhip64";
  return !strncmp(slash ? slash + 1 : path, name, strlen(name));
}

// The library that `function` is in, unless that is a stub or another tool: then the first of this vendor's.
void* loaded_driver(Vendor vendor, void* function = nullptr) {
  struct Search {
    Vendor vendor;
    const char* path;
  } search{vendor, nullptr};
  if (Dl_info info; function && dladdr(function, &info) && is_driver(info.dli_fname, vendor)) {
    search.path = info.dli_fname;
  }
  auto visit = [](dl_phdr_info* module, size_t, void* data) {
    auto& search = *static_cast<Search*>(data);
    if (!search.path && is_driver(module->dlpi_name, search.vendor)) search.path = module->dlpi_name;
    return 0;
  };
  dl_iterate_phdr(visit, &search);
  return search.path ? dlopen(search.path, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
}

bool is_ours(void* function) {
  Dl_info ours, theirs;
  return dladdr(reinterpret_cast<void*>(is_ours), &ours) && dladdr(function, &theirs) &&
         ours.dli_fbase == theirs.dli_fbase;
}

bool is_watched(const EntryPoint& entry) {
  Counters* shared = session();
  return shared && (entry.kind != Kind::launch || shared->count_launches);
}

struct Target {
  std::atomic<void*> function, library;
  std::atomic<const EntryPoint*> entry;
};

void* thunk_for(const EntryPoint& entry, void* function);

// A driver is asked for a function by its plain name, and a version decides which of that name it gives.
const EntryPoint* entry_looked_up(const char* name, int version) {
  const EntryPoint* entry = entry_named(name);
  return entry == &kEntries[k_cuGraphExecUpdate] && version >= abi::kCudaWithUpdateInfo
             ? &kEntries[k_cuGraphExecUpdate_v2]
             : entry;
}

int enter(Target& target, WORDS) {
  const EntryPoint& entry = *target.entry;
  auto function = reinterpret_cast<Function>(target.function.load());
  if (!is_watched(entry)) return function(a, b, c, d, e, f, g);
  if (entry.kind == Kind::look_up) {
    int status = function(a, b, c, d, e, f, g);
    auto found = reinterpret_cast<void**>(b);
    const EntryPoint* wanted = status ? nullptr : entry_looked_up(reinterpret_cast<const char*>(a), int(c));
    if (wanted && *found) *found = thunk_for(*wanted, *found);
    return status;
  }
  if (!target.library) target.library = loaded_driver(vendor_of(entry), target.function);
  return watch({entry, {vendor_of(entry), target.library}, function, {a, b, c, d, e, f, g}});
}

// One for each function that has been handed out. There is room for several versions of each.
Target thunk_targets[4 * kEntryPoints];

template <size_t N>
int thunk(WORDS) {
  return enter(thunk_targets[N], a, b, c, d, e, f, g);
}

template <size_t... N>
constexpr std::array<Function, sizeof...(N)> make_thunks(std::index_sequence<N...>) {
  return {thunk<N>...};
}

constexpr auto kThunks = make_thunks(std::make_index_sequence<4 * kEntryPoints>());

void* thunk_for(const EntryPoint& entry, void* function) {
  if (!is_watched(entry) || is_ours(function)) return function;
  for (size_t slot = 0; slot < kThunks.size(); slot++) {
    void* held = nullptr;
    if (!thunk_targets[slot].function.compare_exchange_strong(held, function) && held != function) continue;
    thunk_targets[slot].entry = &entry;
    return reinterpret_cast<void*>(kThunks[slot]);
  }
  return function;
}

// What the program would have been linked to. A driver that was loaded for one library alone is not "next".
void* linked_function(const EntryPoint& entry) {
  if (void* next = find_symbol(RTLD_NEXT, entry.name)) return next;
  void* library = loaded_driver(vendor_of(entry));
  return library ? find_symbol(library, entry.name) : nullptr;
}

int enter_export(Index index, WORDS) {
  static Target targets[kEntryPoints];
  Target& target = targets[index];
  if (!target.function) {
    target.entry = &kEntries[index];
    target.function = linked_function(kEntries[index]);
  }
  return target.function ? enter(target, a, b, c, d, e, f, g) : abi::kNotInitialized;
}

__attribute__((noinline)) void* look_up(void* library, const EntryPoint& entry) {
  void* found = find_symbol(library, entry.name);
  if (!found) return nullptr;
  // Our export must not pass for a driver that is not there.
  if (is_ours(found) && !linked_function(entry)) return find_symbol(RTLD_NEXT, entry.name);
  return thunk_for(entry, found);
}

}  // namespace

void* find_symbol(void* library, const char* name) {
  // Not a tail call, so that RTLD_NEXT means the library after this one.
  void* volatile found = next_dlsym()(library, name);
  return found;
}

void* Driver::find(const char* name) const {
  char prefixed[96];
  snprintf(prefixed, sizeof prefixed, "%s%s", vendor == Vendor::cuda ? "cu" : "hip", name);
  return library ? find_symbol(library, prefixed) : nullptr;
}

// A tail call, because what RTLD_NEXT and RTLD_DEFAULT find depends on the return address.
EXPORT void* dlsym(void* library, const char* name) noexcept {
  const EntryPoint* entry = library == RTLD_NEXT ? nullptr : entry_named(name);
  return entry ? look_up(library, *entry) : next_dlsym()(library, name);
}

#define ENTRY(name, kind) \
  EXPORT int name(WORDS) { return enter_export(k_##name, a, b, c, d, e, f, g); }
#include "entry_points.def"
