// Encodes frames for USB: upper-case hexadecimal, one per line. A corrupt line is dropped without
// affecting the next.
#pragma once

#include "protocol.h"

namespace stimloop {

constexpr size_t kLineBytes = 2 * kFrameBytes + 1;

inline void write_hex(const uint8_t* bytes, size_t size, uint8_t* text) {
  static const uint8_t digits[] = "0123456789ABCDEF";
  for (size_t i = 0; i < size; ++i) {
    text[2 * i] = digits[bytes[i] >> 4];
    text[2 * i + 1] = digits[bytes[i] & 15];
  }
}

class LineReader {
 public:
  // Returns the frame that `character` completes, or null.
  const uint8_t* feed(uint8_t character) {
    if (character == '\n') {
      const bool is_complete = digit_count_ == kFrameDigits;
      digit_count_ = 0;
      return is_complete ? frame_ : nullptr;
    }
    const int digit = parse_hex_digit(character);
    if (digit < 0 || digit_count_ >= kFrameDigits) {
      digit_count_ = kInvalidLine;
    } else {
      uint8_t& byte = frame_[digit_count_++ / 2];
      byte = static_cast<uint8_t>(byte << 4 | digit);
    }
    return nullptr;
  }

 private:
  static constexpr size_t kFrameDigits = 2 * kFrameBytes;
  static constexpr size_t kInvalidLine = kFrameDigits + 1;

  static int parse_hex_digit(uint8_t character) {
    if (character >= '0' && character <= '9') return character - '0';
    if (character >= 'A' && character <= 'F') return character - 'A' + 10;
    return -1;
  }

  uint8_t frame_[kFrameBytes] = {};
  size_t digit_count_ = 0;
};

}  // namespace stimloop
