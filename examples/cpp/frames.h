// Reading a frame and writing a depth map, in formats that need no library.
#pragma once

#include <cstdint>
#include <fstream>
#include <stdexcept>
#include <string>
#include <vector>

// Reads a binary PPM of the given size, as rows of RGB bytes: what a camera's buffer would hold.
inline std::vector<uint8_t> read_ppm(const std::string& path, int64_t width, int64_t height) {
  std::ifstream file(path, std::ios::binary);
  std::string magic, comment;
  int64_t header[3] = {};
  file >> magic;
  for (int64_t& number : header) {
    while ((file >> std::ws).peek() == '#') std::getline(file, comment);
    file >> number;
  }
  std::vector<uint8_t> pixels(width * height * 3);
  file.ignore().read(reinterpret_cast<char*>(pixels.data()), pixels.size());
  if (!file || magic != "P6" || header[0] != width || header[1] != height || header[2] != 255) {
    throw std::runtime_error(path + " must be a whole 8-bit binary PPM of " +
                             std::to_string(width) + "x" + std::to_string(height) + ".");
  }
  return pixels;
}

// Writes a little-endian PFM, whose rows run from the bottom up.
inline void write_pfm(const std::string& path, const float* values, int64_t width, int64_t height) {
  std::ofstream file(path, std::ios::binary);
  file << "Pf\n" << width << " " << height << "\n-1\n";
  for (int64_t row = height - 1; row >= 0; --row) {
    file.write(reinterpret_cast<const char*>(values + row * width), width * sizeof(float));
  }
  if (!file.flush()) throw std::runtime_error("Cannot write " + path + ".");
}
