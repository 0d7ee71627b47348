// Runs a program's steps on a pool of threads, which sleep between frames.
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "simd.h"

struct Step {
  void (*kernel)(const Index* arguments, Index task);
  Index first_word;  // of its arguments, in a thread's table
};

// Steps that are fused: a task runs through all of them while its row is in the cache. A phase
// starts when every task of the one before has ended.
struct Phase {
  Index first_step, end_step, tasks;
};

struct Program {
  const Step* steps;
  const Phase* phases;
  Index phase_count;
  const Index* tables;  // (thread, word): each thread's arguments point to its own scratch memory
  Index table_words, threads;
};

// Arithmetic on denormal numbers is slow on some CPUs, and the junk past a row's end can hold any.
class DenormalsAsZero {
 public:
  DenormalsAsZero() { write(saved_ | kFlags); }
  ~DenormalsAsZero() { write(saved_); }

 private:
#ifdef __x86_64__
  static constexpr std::uint64_t kFlags = 0x8040;  // FTZ and DAZ of MXCSR
  static std::uint64_t read() { return __builtin_ia32_stmxcsr(); }
  static void write(std::uint64_t state) { __builtin_ia32_ldmxcsr(state); }
#else
  static constexpr std::uint64_t kFlags = 1 << 24;  // FZ of FPCR
  static std::uint64_t read() {
    std::uint64_t state = 0;
    asm volatile("mrs %0, fpcr" : "=r"(state));
    return state;
  }
  static void write(std::uint64_t state) { asm volatile("msr fpcr, %0" : : "r"(state)); }
#endif
  std::uint64_t saved_ = read();
};

// On a cache line of its own, so that threads do not contend for their neighbours'.
struct alignas(64) Counter {
  std::atomic<Index> value;
};

class Executor {
 public:
  explicit Executor(const Program& program)
      : program_(program),
        taken_(program.phase_count * program.threads),
        ended_(program.phase_count) {
    workers_.reserve(program.threads);
    try {
      for (Index thread = 1; thread < program.threads; ++thread) {
        workers_.emplace_back([this, thread] { serve(thread); });
      }
    } catch (const std::system_error&) {
      // Where the system allows fewer threads, those that started take the others' tasks.
      return;
    }
  }

  ~Executor() {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    wake_.notify_all();
    for (std::thread& worker : workers_) worker.join();
  }

  // `seconds` is null, or (thread, step): each step's time is added to it.
  void run(double* seconds) {
    {
      // A worker that woke late may still be looking through the last frame's counters.
      std::unique_lock lock(mutex_);
      idle_.wait(lock, [this] { return working_ == 0; });
      for (Counter& counter : taken_) counter.value.store(0, std::memory_order_relaxed);
      for (Counter& counter : ended_) counter.value.store(0, std::memory_order_relaxed);
      seconds_ = seconds;
      ++frame_;
    }
    wake_.notify_all();
    work(0);
  }

 private:
  void serve(Index thread) {
    std::unique_lock lock(mutex_);
    for (Index seen = 0;;) {
      wake_.wait(lock, [&] { return stopping_ || frame_ != seen; });
      if (stopping_) return;
      seen = frame_;
      ++working_;
      lock.unlock();
      work(thread);
      lock.lock();
      --working_;
      idle_.notify_one();
    }
  }

  // A thread does its own stretch of each phase's tasks, whose rows are then in its cache, and goes
  // on to what the others have left. So a core that another program holds delays little.
  void work(Index thread) {
    const DenormalsAsZero denormals;
    const Index threads = program_.threads;
    for (Index number = 0; number < program_.phase_count; ++number) {
      const Phase& phase = program_.phases[number];
      Index done = 0;
      for (Index turn = 0; turn < threads; ++turn) {
        const Index owner = (thread + turn) % threads;
        const Index first = phase.tasks * owner / threads,
                    end = phase.tasks * (owner + 1) / threads;
        std::atomic<Index>& taken = taken_[number * threads + owner].value;
        for (Index task = 0; (task = first + taken++) < end; ++done) run_task(phase, task, thread);
      }
      std::atomic<Index>& ended = ended_[number].value;
      ended += done;
      while (ended < phase.tasks) std::this_thread::yield();
    }
  }

  void run_task(const Phase& phase, Index task, Index thread) const {
    using Clock = std::chrono::steady_clock;
    const Index* const table = program_.tables + thread * program_.table_words;
    const Index step_count = program_.phases[program_.phase_count - 1].end_step;
    for (Index number = phase.first_step; number < phase.end_step; ++number) {
      const Step& step = program_.steps[number];
      const Clock::time_point started = seconds_ != nullptr ? Clock::now() : Clock::time_point{};
      step.kernel(table + step.first_word, task);
      if (seconds_ == nullptr) continue;
      const std::chrono::duration<double> elapsed = Clock::now() - started;
      seconds_[thread * step_count + number] += elapsed.count();
    }
  }

  Program program_;
  std::vector<Counter> taken_, ended_;  // tasks: (phase, owner) and (phase)
  std::vector<std::thread> workers_;
  std::mutex mutex_;
  std::condition_variable wake_, idle_;
  Index frame_ = 0, working_ = 0;
  bool stopping_ = false;
  double* seconds_ = nullptr;
};

EXPORT Executor* open_executor(const Program& program) { return new Executor(program); }
EXPORT void run_executor(Executor* executor, double* seconds) { executor->run(seconds); }
EXPORT void close_executor(Executor* executor) { delete executor; }
