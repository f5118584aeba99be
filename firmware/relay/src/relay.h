// The relay's whole logic. It has no heap and touches hardware only through `Board`.
#pragma once

#include "board.h"
#include "line_codec.h"
#include "rate_limiter.h"
#include "session.h"

namespace stimloop {

constexpr uint32_t kMaxPulseMs = 1000;
// Ten of the host's heartbeats.
constexpr int64_t kHeartbeatTimeoutUs = 500000;
// Far less than the clock's wrap period, after which a delayed frame's deadline is valid again.
constexpr int64_t kSessionTimeoutUs = 3000000;
// The host's deadlines are at most 100 ms ahead; a much later one indicates a fault.
constexpr int32_t kMaxDeadlineAheadUs = 250000;

// Call it from one thread, and never from an interrupt.
class Relay {
 public:
  // `seed` must be random at each start, so that frames from an earlier run fail authentication.
  Relay(Board& board, uint64_t id, uint64_t seed);

  // Call every few milliseconds; the watchdog resets a board that stops.
  void run();
  void on_usb_byte(uint8_t byte);
  void on_radio_frame(const uint8_t* frame, size_t size);
  void on_link_lost(Channel channel);

  // Returns whether the host on `channel` has proved that it holds the key.
  bool is_authenticated(Channel channel) { return get_host(channel).session.is_authenticated(); }

 private:
  struct Host {
    Session session;
    uint32_t arming_id = 0;
  };

  Host& get_host(Channel channel) { return hosts_[static_cast<size_t>(channel)]; }
  void update_clock();
  void update_stop_latch();
  void run_safety_checks();
  void disable();
  void close_session(Host& host);

  void handle_frame(Channel channel, const uint8_t* frame);
  void handle_hello(Channel channel, const uint8_t* hello);
  void handle_set_key(Channel channel, const uint8_t* frame);
  void handle_poll(Host& host, uint32_t arming_id, bool heartbeat);
  Outcome handle_pulse(const Host& host, uint32_t deadline_us, uint32_t length_ms, bool sham);
  Outcome get_refusal(const Host& host, uint32_t deadline_us, uint32_t length_ms) const;
  void send_answer(Channel channel, const uint8_t* command, Outcome outcome);
  void send(Channel channel, const uint8_t* frame);

  Board& board_;
  const uint64_t id_;
  uint64_t nonce_;
  PersistentState persistent_;
  bool stopped_;
  uint32_t clock_us_;
  int64_t now_us_ = 0;  // Since the start; never wraps.

  Host hosts_[2];
  const Host* owner_ = nullptr;  // The host that enabled the relay, or null.
  int64_t heartbeat_us_ = 0;
  int64_t pulse_ends_us_ = 0;
  RateLimiter rate_limiter_;
  LineReader line_reader_;
};

}  // namespace stimloop
