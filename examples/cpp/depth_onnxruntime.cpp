// Metres from two raw frames, with a file from `edgestereo export ... --calib`.
#include <onnxruntime_cxx_api.h>

#include <cstdlib>
#include <iostream>

#include "frames.h"

int main(int argc, char** argv) try {
  if (argc != 5) throw std::runtime_error("Give MODEL.onnx LEFT.ppm RIGHT.ppm DEPTH.pfm");
  setenv("ORT_DISABLE_TELEMETRY", "1", 0);
  Ort::Env environment;
  Ort::Session session(environment, argv[1], Ort::SessionOptions());
  const auto shape = session.GetInputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape();
  const int64_t height = shape.at(1), width = shape.at(2);
  if (width < 1) throw std::runtime_error("Export the model with --size and --calib.");

  std::vector<uint8_t> frames[] = {read_ppm(argv[2], width, height),
                                   read_ppm(argv[3], width, height)};
  const auto host = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  std::vector<Ort::Value> inputs;
  for (auto& frame : frames) {
    inputs.push_back(Ort::Value::CreateTensor<uint8_t>(host, frame.data(), frame.size(),
                                                       shape.data(), shape.size()));
  }

  // With a camera, repeat this call for each pair. Ask for `too_near` too, to find obstacles.
  const char *input_names[] = {"left", "right"}, *output_names[] = {"depth"};
  auto outputs = session.Run(Ort::RunOptions(), input_names, inputs.data(), 2, output_names, 1);
  write_pfm(argv[4], outputs[0].GetTensorData<float>(), width, height);
} catch (const std::exception& error) {
  std::cerr << "Error: " << error.what() << "\n";
  return 1;
}
