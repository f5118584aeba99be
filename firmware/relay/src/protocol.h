// The frame formats of docs/relay.md. Integers are little-endian.
#pragma once

#include <stddef.h>
#include <stdint.h>

namespace stimloop {

constexpr uint8_t kVersion = 1;
constexpr size_t kFrameBytes = 20;  // The payload of one Bluetooth LE write at the minimum MTU.
constexpr size_t kNonceBytes = 8;
constexpr size_t kTagBytes = 8;
constexpr size_t kSignedBytes = kFrameBytes - kTagBytes;

// Field offsets in a signed frame. The 32-bit argument is the arming id, the deadline or the clock.
// The 16-bit argument is the heartbeat flag, the pulse length, or the state and the outcome.
constexpr size_t kCounterOffset = 1;
constexpr size_t kArgument32Offset = 5;
constexpr size_t kArgument16Offset = 9;

enum FrameType : uint8_t {
  kHello = 0x01,
  kSetKey = 0x02,
  kPoll = 0x03,
  kPulse = 0x04,
  kChallenge = 0x81,
  kAnswer = 0x83,
};

enum class State : uint8_t { kDisabled, kEnabled, kStopped, kBusy };

enum class Outcome : uint8_t {
  kNone,
  kDelivered,
  kDisabled,
  kLate,
  kBadDeadline,
  kBadLength,
  kStarting,
  kTooSoon,
  kTooMany,
};

inline uint32_t read_uint_le(const uint8_t* bytes, size_t size) {
  uint32_t number = 0;
  while (size--) number = number << 8 | bytes[size];
  return number;
}

inline void write_uint_le(uint8_t* bytes, size_t size, uint64_t number) {
  for (size_t i = 0; i < size; ++i) bytes[i] = static_cast<uint8_t>(number >> 8 * i);
}

}  // namespace stimloop
