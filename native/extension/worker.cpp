#include "worker.h"

#include <pthread.h>
#include <signal.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// Waking a thread costs more than a short call, so each side polls before it sleeps.
constexpr auto kWorkerPolls = 500us, kCallerPolls = 5000us;
constexpr auto kBetweenSignals = 10ms;

class Worker {
 public:
  // Null if no thread can start.
  static std::shared_ptr<Worker> spawn() {
    auto worker = std::make_shared<Worker>();
    sigset_t all, before;
    sigfillset(&all);
    for (int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&all, fault);
    pthread_sigmask(SIG_BLOCK, &all, &before);  // the thread inherits this, and leaves signals to Python's
    try {
      std::thread([worker] { worker->serve(); }).detach();
    } catch (const std::system_error&) {
      worker.reset();
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    return worker;
  }

  void start(std::function<int()> job) {
    job_ = std::move(job);
    announce(busy_, true);
  }
  bool ends_within(Clock::duration polling, Clock::duration sleeping) { return becomes(false, polling, sleeping); }
  int status() const { return status_; }
  // The thread ends when its job does.
  void abandon() { announce(abandoned_, true); }

 private:
  void serve() {
    while (!abandoned_) {
      if (!becomes(true, kWorkerPolls, 1h)) continue;
      status_ = job_();
      announce(busy_, false);
    }
  }

  void announce(std::atomic<bool>& flag, bool value) {
    std::unique_lock lock(mutex_);
    flag = value;
    lock.unlock();
    changed_.notify_all();
  }

  bool becomes(bool busy, Clock::duration polling, Clock::duration sleeping) {
    for (const auto end = Clock::now() + polling; busy_ != busy && Clock::now() < end;) std::this_thread::yield();
    if (busy_ == busy) return true;
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, sleeping, [&] { return busy_ == busy || abandoned_; });
    return busy_ == busy;
  }

  std::function<int()> job_;
  int status_ = 0;
  std::atomic<bool> busy_{false}, abandoned_{false};
  std::mutex mutex_;
  std::condition_variable changed_;
};

// Guarded by the GIL, and never destroyed. A forked process cannot use a GPU, so it never comes here.
auto& idle_workers = *new std::vector<std::shared_ptr<Worker>>;

}  // namespace

PyObject* run_beside(PyObject* work, unsigned long long set_context, unsigned long long context,
                     std::function<int()> job) {
  std::shared_ptr<Worker> worker = idle_workers.empty() ? Worker::spawn() : std::move(idle_workers.back());
  if (!worker) return none();
  if (!idle_workers.empty()) idle_workers.pop_back();
  worker->start([=, job = std::move(job)] {
    const int status = driver(set_context, context);
    return status ? status : job();
  });
  const bool raised = work != Py_None && !Reference(PyObject_CallNoArgs(work));
  for (Clock::duration polling = kCallerPolls;; polling = 0s) {
    bool ended;
    Py_BEGIN_ALLOW_THREADS
    ended = worker->ends_within(polling, kBetweenSignals);
    Py_END_ALLOW_THREADS
    if (ended) break;
    if (work == Py_None && PyErr_CheckSignals() < 0) return worker->abandon(), nullptr;
  }
  const int status = worker->status();
  idle_workers.push_back(std::move(worker));
  return raised ? nullptr : PyLong_FromLong(status);
}

// call_beside(work, set_context, context, function, *arguments) makes one call as the job.
PyObject* call_beside(PyObject*, PyObject* arguments) {
  PyObject* work;
  unsigned long long set_context, context, function, a = 0, b = 0, c = 0;
  if (!PyArg_ParseTuple(arguments, "OKKK|KKK", &work, &set_context, &context, &function, &a, &b, &c)) return nullptr;
  return run_beside(work, set_context, context, [=] { return driver(function, a, b, c); });
}
