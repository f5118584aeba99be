// The core's hardware abstraction. The sketch implements it, and so does the tests' simulation.
#pragma once

#include <stddef.h>
#include <stdint.h>

namespace stimloop {

enum class Channel : uint8_t { kUsb, kRadio };

constexpr size_t kKeyBytes = 16;
constexpr uint32_t kWatchdogTimeoutMs = 500;

// Stored in flash. Erased flash reads as unpaired, and so does a partial write: `paired` is last.
struct PersistentState {
  static constexpr uint32_t kTrueMarker = 0x53594553;
  uint8_t key[kKeyBytes];
  uint32_t stopped;
  uint32_t paired;
};

class Board {
 public:
  // Wraps around every 71.6 minutes.
  virtual uint32_t read_clock_us() = 0;
  virtual void disable_interrupts() = 0;
  virtual void enable_interrupts() = 0;

  // Lights the LED and, if `pin`, raises the pin. A hardware timer ends both.
  virtual void start_pulse(bool pin, uint32_t length_us) = 0;
  virtual void end_pulse() = 0;

  // True if the button is down, or has been since the last call.
  virtual bool is_stop_pressed() = 0;
  virtual bool is_release_pressed() = 0;
  virtual void feed_watchdog() = 0;

  virtual void send(Channel channel, const uint8_t* bytes, size_t size) = 0;
  virtual PersistentState load_state() = 0;
  virtual void save_state(const PersistentState& state) = 0;

 protected:
  ~Board() = default;
};

}  // namespace stimloop
