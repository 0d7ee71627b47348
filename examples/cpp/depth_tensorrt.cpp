// Metres from two raw frames, with an engine from `edgestereo export ... --calib`.
#include <NvInferRuntime.h>
#include <cuda_runtime_api.h>

#include <iostream>
#include <iterator>
#include <map>
#include <memory>

#include "frames.h"

namespace {

struct Logger : nvinfer1::ILogger {
  void log(Severity severity, const char* message) noexcept override {
    if (severity <= Severity::kWARNING) std::cerr << message << "\n";
  }
};

void require(bool succeeded, const char* message) {
  if (!succeeded) throw std::runtime_error(message);
}

void check(cudaError_t status) { require(status == cudaSuccess, cudaGetErrorString(status)); }

}  // namespace

int main(int argc, char** argv) try {
  require(argc == 5, "Give MODEL.engine LEFT.ppm RIGHT.ppm DEPTH.pfm");
  std::ifstream file(argv[1], std::ios::binary);
  const std::vector<char> plan(std::istreambuf_iterator<char>(file), {});
  Logger logger;
  const std::unique_ptr<nvinfer1::IRuntime> runtime(nvinfer1::createInferRuntime(logger));
  require(runtime != nullptr, "TensorRT does not start. Run `edgestereo doctor`.");
  const std::unique_ptr<nvinfer1::ICudaEngine> engine(
      runtime->deserializeCudaEngine(plan.data(), plan.size()));
  require(engine != nullptr, "Cannot load the engine. Export it on this machine.");
  const std::unique_ptr<nvinfer1::IExecutionContext> context(engine->createExecutionContext());
  require(context != nullptr, "Cannot start the engine. Free GPU memory.");
  const nvinfer1::Dims shape = engine->getTensorShape("left");
  const int64_t height = shape.d[1], width = shape.d[2];
  require(width > 0, "Export the engine with --size and --calib.");

  // Every tensor needs a buffer, read or not. None has over four bytes a pixel.
  std::map<std::string, std::shared_ptr<void>> buffers;
  for (int32_t index = 0; index < engine->getNbIOTensors(); ++index) {
    const char* name = engine->getIOTensorName(index);
    void* buffer = nullptr;
    check(cudaMalloc(&buffer, width * height * sizeof(float)));
    buffers[name].reset(buffer, cudaFree);
    require(context->setTensorAddress(name, buffer), "Cannot bind a tensor.");
  }
  require(buffers.count("depth") != 0, "Export the engine with --calib.");
  cudaStream_t stream = nullptr;
  check(cudaStreamCreate(&stream));

  // With a camera, repeat from here for each pair. Read `too_near` too, to find obstacles.
  const auto left = read_ppm(argv[2], width, height), right = read_ppm(argv[3], width, height);
  std::vector<float> depth_m(width * height);
  const auto up = cudaMemcpyHostToDevice, down = cudaMemcpyDeviceToHost;
  check(cudaMemcpyAsync(buffers["left"].get(), left.data(), left.size(), up, stream));
  check(cudaMemcpyAsync(buffers["right"].get(), right.data(), right.size(), up, stream));
  require(context->enqueueV3(stream), "The engine failed to run.");
  const size_t depth_bytes = depth_m.size() * sizeof(float);
  check(cudaMemcpyAsync(depth_m.data(), buffers["depth"].get(), depth_bytes, down, stream));
  check(cudaStreamSynchronize(stream));
  write_pfm(argv[4], depth_m.data(), width, height);
  check(cudaStreamDestroy(stream));
} catch (const std::exception& error) {
  std::cerr << "Error: " << error.what() << "\n";
  return 1;
}
