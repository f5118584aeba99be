// The core as a shared library. The tests supply the board, as callbacks.
#include "relay.h"

using namespace stimloop;

struct Callbacks {
  uint32_t (*read_clock_us)();
  void (*start_pulse)(bool pin, uint32_t length_us);
  void (*end_pulse)();
  bool (*is_stop_pressed)();
  bool (*is_release_pressed)();
  void (*feed_watchdog)(uint32_t timeout_ms);
  void (*send)(Channel channel, const uint8_t* bytes, size_t size);
  void (*load_state)(PersistentState* state, size_t size);
  void (*save_state)(const PersistentState* state, size_t size);
};

struct Device final : Board {
  Device(const Callbacks& board_callbacks, uint64_t id, uint64_t seed)
      : callbacks(board_callbacks), relay(*this, id, seed) {}

  uint32_t read_clock_us() override { return callbacks.read_clock_us(); }
  void disable_interrupts() override {}
  void enable_interrupts() override {}
  void start_pulse(bool pin, uint32_t length_us) override { callbacks.start_pulse(pin, length_us); }
  void end_pulse() override { callbacks.end_pulse(); }
  bool is_stop_pressed() override { return callbacks.is_stop_pressed(); }
  bool is_release_pressed() override { return callbacks.is_release_pressed(); }
  void feed_watchdog() override { callbacks.feed_watchdog(kWatchdogTimeoutMs); }
  void send(Channel channel, const uint8_t* bytes, size_t size) override {
    callbacks.send(channel, bytes, size);
  }
  void save_state(const PersistentState& state) override {
    callbacks.save_state(&state, sizeof state);
  }
  PersistentState load_state() override {
    PersistentState state;
    callbacks.load_state(&state, sizeof state);
    return state;
  }

  Callbacks callbacks;
  Relay relay;
};

extern "C" {

Device* relay_create(const Callbacks* callbacks, uint64_t id, uint64_t seed) {
  return new Device(*callbacks, id, seed);
}
void relay_destroy(Device* device) { delete device; }
void relay_run(Device* device) { device->relay.run(); }
void relay_on_link_lost(Device* device, Channel channel) { device->relay.on_link_lost(channel); }
bool relay_is_authenticated(Device* device, Channel channel) {
  return device->relay.is_authenticated(channel);
}

void relay_receive(Device* device, Channel channel, const uint8_t* bytes, size_t size) {
  if (channel == Channel::kRadio) return device->relay.on_radio_frame(bytes, size);
  for (size_t i = 0; i < size; ++i) device->relay.on_usb_byte(bytes[i]);
}
}
