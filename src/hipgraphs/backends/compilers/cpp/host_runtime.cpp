// The CPU device's runtime: it schedules a grid's blocks and threads, and turns a fault into a return value.
//
// A block's threads run in a plain loop on the caller's stack. One that reaches a barrier has its frames copied
// aside, and later copied back to the same addresses. That is sound because a GPU thread's locals are private,
// and it costs a few hundred bytes a thread where a stack each would cost pages.
#include <alloca.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "hipgraphs_host_abi.h"

// For functions that measure or move the stack, which must be laid out as written.
#define STACK_CODE __attribute__((noinline, no_sanitize_address))

extern "C" void __asan_unpoison_memory_region(const volatile void*, size_t) __attribute__((weak));

namespace {
using namespace hipgraphs;

constexpr unsigned max_block = 1024, max_cooperative_grid = 4096;
constexpr int fault_signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
enum Status { succeeded, faulted, refused };

struct Waiter {
  jmp_buf resume;
  char* frames;
  size_t size, capacity;
  bool waiting;
};

// The state of one host thread. It is on the heap, so that no jump leaves any of it stale.
struct Worker {
  Block block;
  ThreadLoop* loop;
  jmp_buf scheduler, abandon;
  char* stack_top;
  Waiter* waiters;
  unsigned next, waiting, votes, tally;
  volatile bool in_kernel;
  const char* reason;
  void* address;
  char fault[512];
  char signal_stack[1 << 16];
};

pthread_key_t worker_key;  // not thread_local, whose first use may allocate, and a signal handler must not
struct sigaction previous_actions[NSIG];

Worker* current() { return static_cast<Worker*>(pthread_getspecific(worker_key)); }

void fail(const char* reason) {
  Worker* worker = current();
  worker->reason = reason;
  _longjmp(worker->abandon, 1);
}

void on_signal(int number, siginfo_t* info, void* context) {
  Worker* worker = current();
  if (worker && worker->in_kernel) {
    if (number == SIGFPE) fail("an integer division by zero, or one that overflows");
    if (number == SIGILL) fail("an illegal instruction, such as a trap");
    worker->address = info->si_addr;
    fail(nullptr);
  }
  const struct sigaction& previous = previous_actions[number];
  if (previous.sa_handler == SIG_DFL || previous.sa_handler == SIG_IGN) {
    sigaction(number, &previous, nullptr);
    raise(number);
  } else if (previous.sa_flags & SA_SIGINFO) {
    previous.sa_sigaction(number, info, context);
  } else {
    previous.sa_handler(number);
  }
}

void free_worker(void* pointer) {
  Worker* worker = static_cast<Worker*>(pointer);
  stack_t stack;
  if (sigaltstack(nullptr, &stack) == 0 && stack.ss_sp == worker->signal_stack) {
    stack.ss_flags = SS_DISABLE;
    sigaltstack(&stack, nullptr);
  }
  for (unsigned thread = 0; worker->waiters && thread < max_block; ++thread) free(worker->waiters[thread].frames);
  free(worker->waiters);
  free(worker);
}

void install() {
  pthread_key_create(&worker_key, free_worker);
  struct sigaction action = {};
  action.sa_sigaction = on_signal;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;  // not blocked, as the handler leaves by a jump
  for (int number : fault_signals) sigaction(number, &action, &previous_actions[number]);
}

Worker* this_worker() {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, install);
  Worker* worker = current();
  if (worker || !(worker = static_cast<Worker*>(calloc(1, sizeof(Worker))))) return worker;
  pthread_setspecific(worker_key, worker);
  stack_t stack;  // without one, a kernel that overflows its stack leaves the handler nowhere to run
  if (sigaltstack(nullptr, &stack) == 0 && stack.ss_flags & SS_DISABLE) {
    stack.ss_sp = worker->signal_stack;
    stack.ss_size = sizeof worker->signal_stack;
    stack.ss_flags = 0;
    sigaltstack(&stack, nullptr);
  }
  return worker;
}

STACK_CODE void set_aside(Worker* worker, Waiter* waiter) {
  char* bottom = static_cast<char*>(__builtin_frame_address(0));
  waiter->size = worker->stack_top - bottom;
  if (waiter->size > waiter->capacity) {
    free(waiter->frames);
    waiter->frames = static_cast<char*>(malloc(waiter->size));
    waiter->capacity = waiter->frames ? waiter->size : 0;
    if (!waiter->frames) fail("the host is out of memory");
  }
  if (__asan_unpoison_memory_region) __asan_unpoison_memory_region(bottom, waiter->size);
  memcpy(waiter->frames, bottom, waiter->size);
  _longjmp(worker->scheduler, 1);
}

STACK_CODE unsigned barrier(unsigned thread, bool vote) {
  Worker* worker = current();
  if (!worker->block.has_waited) {
    if (!worker->waiters) worker->waiters = static_cast<Waiter*>(calloc(max_block, sizeof(Waiter)));
    if (!worker->waiters) fail("the host is out of memory");
    for (unsigned earlier = 0; earlier < thread; ++earlier) worker->waiters[earlier].waiting = false;
    worker->block.has_waited = true;
    worker->next = thread + 1;
  }
  Waiter* waiter = &worker->waiters[thread];
  waiter->waiting = true;
  worker->waiting += 1;
  worker->votes += vote;
  if (!_setjmp(waiter->resume)) set_aside(worker, waiter);
  return current()->tally;
}

STACK_CODE void copy_back(Worker* worker, Waiter* waiter, volatile char* keep_below) {
  *keep_below = 0;
  memcpy(worker->stack_top - waiter->size, waiter->frames, waiter->size);
  _longjmp(waiter->resume, 1);
}

// Steps below the frames first, so that neither the copy nor a signal handler runs on top of them.
STACK_CODE void resume(Worker* worker, Waiter* waiter) {
  waiter->waiting = false;
  copy_back(worker, waiter, static_cast<char*>(alloca(waiter->size + 256)));
}

STACK_CODE void call_loop(Worker* worker, unsigned first) {
  worker->loop(worker->block, first);
  if (worker->block.has_waited) _longjmp(worker->scheduler, 1);  // the frames above this one are long gone
}

STACK_CODE void start(Worker* worker, unsigned first) {
  worker->stack_top = static_cast<char*>(__builtin_frame_address(0));
  call_loop(worker, first);
  __asm__ volatile("");  // no tail call: call_loop's frame must lie below stack_top
}

STACK_CODE void run_block(Worker* const worker) {
  const unsigned threads = worker->block.size.x * worker->block.size.y * worker->block.size.z;
  worker->block.has_waited = false;
  worker->waiting = worker->votes = 0;
  if (!_setjmp(worker->scheduler)) {
    start(worker, 0);
    if (!worker->block.has_waited) return;
  }
  // Each thread jumps back to the line above when it waits or ends. `next` counts on through the rounds.
  for (;;) {
    if (worker->next == 2 * threads) worker->next = threads;
    if (worker->next == threads) {  // every thread has arrived or ended
      if (!worker->waiting) return;
      worker->tally = worker->votes;
      worker->waiting = worker->votes = 0;
    }
    const unsigned turn = worker->next++;
    if (turn < threads) {
      worker->waiters[turn].waiting = false;
      start(worker, turn);
    } else if (worker->waiters[turn - threads].waiting) {
      resume(worker, &worker->waiters[turn - threads]);
    }
  }
}

Status refuse(Worker* worker, const char* reason) {
  snprintf(worker->fault, sizeof worker->fault, "%s", reason);
  return refused;
}

// Runs `count` blocks in order, from the one that `first` names.
Status run_blocks(Worker* const worker, ThreadLoop* loop, const Block& first, unsigned long long count) {
  worker->loop = loop;
  worker->block = first;
  Index& index = worker->block.index;
  if (_setjmp(worker->abandon)) {
    worker->in_kernel = false;
    char access[96];
    snprintf(access, sizeof access, "an illegal memory access at 0x%zx", reinterpret_cast<size_t>(worker->address));
    snprintf(worker->fault, sizeof worker->fault, "%.400s, in block (%u, %u, %u)",
             worker->reason ? worker->reason : access, index.x, index.y, index.z);
    return faulted;
  }
  worker->in_kernel = true;
  while (count--) {
    run_block(worker);
    if (++index.x < first.grid.x) continue;
    index.x = 0;
    if (++index.y < first.grid.y) continue;
    index.y = 0;
    ++index.z;
  }
  worker->in_kernel = false;
  return succeeded;
}

// The blocks of a cooperative launch may wait for each other, so each gets a host thread.
struct Crew {
  Worker* leader;
  ThreadLoop* loop;
  Block block;
  pthread_mutex_t lock;  // held until every thread exists
  unsigned started;
  Status status;
};

void* run_crew_member(void* pointer) {
  Crew& crew = *static_cast<Crew*>(pointer);
  Worker* worker = this_worker();
  Block block = crew.block;
  pthread_mutex_lock(&crew.lock);
  const unsigned number = crew.started++;
  if (!worker) crew.status = refuse(crew.leader, "the host is out of memory");
  const bool cancelled = crew.status == refused;
  pthread_mutex_unlock(&crew.lock);
  block.index = {number % block.grid.x, number / block.grid.x % block.grid.y, number / block.grid.x / block.grid.y};
  if (!cancelled && run_blocks(worker, crew.loop, block, 1) != succeeded) {
    pthread_mutex_lock(&crew.lock);
    memcpy(crew.leader->fault, worker->fault, sizeof worker->fault);
    crew.status = faulted;
    pthread_mutex_unlock(&crew.lock);
  }
  return nullptr;
}

Status run_together(Worker* leader, ThreadLoop* loop, const Block& block, unsigned count) {
  Crew crew = {leader, loop, block, PTHREAD_MUTEX_INITIALIZER, 0, succeeded};
  pthread_t members[max_cooperative_grid];
  unsigned created = 0;
  pthread_mutex_lock(&crew.lock);
  while (created < count && pthread_create(&members[created], nullptr, run_crew_member, &crew) == 0) ++created;
  if (created < count) crew.status = refuse(leader, "the host cannot start a thread for each cooperative block");
  pthread_mutex_unlock(&crew.lock);
  while (created) pthread_join(members[--created], nullptr);
  return crew.status;
}

int launch(ThreadLoop* loop, const void* arguments, const unsigned* grid, const unsigned* size, unsigned shared,
           int cooperative) {
  Worker* worker = this_worker();
  if (!worker) return refused;
  const double threads = double(size[0]) * size[1] * size[2], blocks = double(grid[0]) * grid[1] * grid[2];
  if (threads < 1 || threads > max_block) return refuse(worker, "a block has 1 to 1024 threads");
  if (blocks < 1 || blocks > 0x1p63) return refuse(worker, "a grid has 1 to 2**63 blocks");
  if (shared > max_dynamic_shared) return refuse(worker, "a block has at most 227 KiB of dynamic shared memory");
  const Block first = {static_cast<const char*>(arguments), {grid[0], grid[1], grid[2]}, {size[0], size[1], size[2]}};
  if (!cooperative || blocks == 1) return run_blocks(worker, loop, first, 1ull * grid[0] * grid[1] * grid[2]);
  if (blocks > max_cooperative_grid) return refuse(worker, "a cooperative grid has at most 4096 blocks");
  return run_together(worker, loop, first, unsigned(blocks));
}

// Not through stdio, whose lock would stay held after a fault on a bad %s.
int print(const char* format, va_list values) {
  char text[8192];
  const int length = vsnprintf(text, sizeof text, format, values);
  return length < 0 ? length : write(STDOUT_FILENO, text, length < int(sizeof text) ? length : sizeof text - 1);
}

long long nanoseconds() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000ll + now.tv_nsec;
}

}  // namespace

HIPGRAPHS_EXPORT const Services hipgraphs_services = {launch, barrier, fail, print, nanoseconds};

// Why this thread's last launch failed.
HIPGRAPHS_EXPORT const char* hipgraphs_last_fault() {
  Worker* worker = this_worker();
  return worker ? worker->fault : "the host is out of memory";
}
