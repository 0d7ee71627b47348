// The few calls of TensorRT 10 that the example makes. Here, a plan is an ONNX file.
#pragma once

#include <cuda_runtime_api.h>
#include <onnxruntime_cxx_api.h>

#include <map>
#include <string>

namespace nvinfer1 {

struct ILogger {
  enum class Severity : int32_t { kINTERNAL_ERROR, kERROR, kWARNING, kINFO, kVERBOSE };
  virtual void log(Severity severity, const char* message) noexcept = 0;
  virtual ~ILogger() = default;
};

struct Dims {
  int32_t nbDims;
  int64_t d[8];
};

struct IExecutionContext {
  Ort::Session& session;
  const std::vector<std::string>& names;
  std::map<std::string, void*> addresses;

  bool setTensorAddress(const char* name, void* data) noexcept { return addresses[name] = data; }
  bool enqueueV3(cudaStream_t stream) noexcept {
    stream->push_back([this] {
      const auto host = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
      Ort::IoBinding binding(session);
      for (size_t index = 0; index < names.size(); ++index) {
        const auto type =
            index < 2 ? session.GetInputTypeInfo(index) : session.GetOutputTypeInfo(index - 2);
        const auto info = type.GetTensorTypeAndShapeInfo();
        const auto shape = info.GetShape();
        const auto tensor =
            Ort::Value::CreateTensor(host, addresses.at(names[index]), SIZE_MAX, shape.data(),
                                     shape.size(), info.GetElementType());
        index < 2 ? binding.BindInput(names[index].c_str(), tensor)
                  : binding.BindOutput(names[index].c_str(), tensor);
      }
      session.Run(Ort::RunOptions(), binding);
    });
    return addresses.size() == names.size();
  }
};

struct ICudaEngine {
  Ort::Session session;
  std::vector<std::string> names = session.GetInputNames();

  int32_t getNbIOTensors() const noexcept { return names.size(); }
  const char* getIOTensorName(int32_t index) const noexcept { return names[index].c_str(); }
  Dims getTensorShape(const char*) const noexcept {
    const auto shape = session.GetInputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape();
    return {4, {shape[0], shape[1], shape[2], shape[3]}};
  }
  IExecutionContext* createExecutionContext() noexcept {
    return new IExecutionContext{session, names, {}};
  }
};

struct IRuntime {
  Ort::Env environment;

  ICudaEngine* deserializeCudaEngine(const void* plan, size_t bytes) noexcept {
    auto* engine = new ICudaEngine{{environment, plan, bytes, Ort::SessionOptions()}};
    for (const auto& name : engine->session.GetOutputNames()) engine->names.push_back(name);
    return engine;
  }
};

inline IRuntime* createInferRuntime(ILogger&) noexcept { return new IRuntime; }

}  // namespace nvinfer1
