// Runs a program with no Python, for builds that Python cannot load: sanitised, or for another CPU.
// Each buffer is an allocation of its own, so the address sanitiser sees any access past one.
// runners.py writes the input. The output is the content of the buffers that came with one.
#include <dlfcn.h>

#include <cstdlib>
#include <iostream>
#include <memory>
#include <string>

#include "executor.cpp"  // NOLINT(bugprone-suspicious-include)

namespace {

template <class Value>
std::vector<Value> read_list() {
  Index bytes = 0;
  std::cin.read(reinterpret_cast<char*>(&bytes), sizeof bytes);
  std::vector<Value> values(bytes / sizeof(Value));
  std::cin.read(reinterpret_cast<char*>(values.data()), bytes);
  return values;
}

struct Buffer {
  Index bytes, copies, has_content;
};

struct Pointer {
  Index word, buffer, offset;
};

using Memory = std::unique_ptr<char, decltype(&std::free)>;

// Every float in it is NaN.
Memory allocate(Index bytes) {
  void* memory = nullptr;
  if (posix_memalign(&memory, 64, bytes) != 0) std::abort();
  return {static_cast<char*>(std::memset(memory, 0xff, bytes)), std::free};
}

}  // namespace

int main() {
  const Index threads = read_list<Index>()[0];
  const auto words = read_list<Index>();
  const auto phases = read_list<Phase>();
  const auto pointers = read_list<Pointer>();
  const auto buffers = read_list<Buffer>();
  std::vector<Step> steps;
  for (const Index first_word : read_list<Index>()) {
    const auto name = read_list<char>();
    void* const kernel = dlsym(RTLD_DEFAULT, std::string(name.begin(), name.end()).c_str());
    steps.push_back({reinterpret_cast<decltype(Step::kernel)>(kernel), first_word});
  }
  std::vector<std::vector<Memory>> memory(buffers.size());
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    for (Index copy = 0; copy < buffers[i].copies; ++copy) {
      memory[i].push_back(allocate(buffers[i].bytes));
    }
    if (buffers[i].has_content != 0) std::cin.read(memory[i][0].get(), buffers[i].bytes);
  }
  std::vector<Index> tables;
  for (Index thread = 0; thread < threads; ++thread) {
    const auto table = tables.insert(tables.end(), words.begin(), words.end());
    for (const auto& [word, buffer, offset] : pointers) {
      const Memory& copy = memory[buffer][thread % buffers[buffer].copies];
      table[word] = reinterpret_cast<Index>(copy.get() + offset);
    }
  }
  Executor executor({steps.data(), phases.data(), static_cast<Index>(phases.size()), tables.data(),
                     static_cast<Index>(words.size()), threads});
  // The second frame finds what the first left behind.
  for (int frame = 0; frame < 2; ++frame) executor.run(nullptr);
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    if (buffers[i].has_content != 0) std::cout.write(memory[i][0].get(), buffers[i].bytes);
  }
}
