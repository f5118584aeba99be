#include "relay.h"

#include <string.h>

namespace stimloop {

Relay::Relay(Board& board, uint64_t id, uint64_t seed)
    : board_(board),
      id_(id),
      nonce_(seed),
      persistent_(board.load_state()),
      stopped_(persistent_.stopped == PersistentState::kTrueMarker),
      clock_us_(board.read_clock_us()) {
  disable();
}

void Relay::run() {
  run_safety_checks();
  board_.feed_watchdog();
}

void Relay::on_usb_byte(uint8_t byte) {
  if (const uint8_t* frame = line_reader_.feed(byte)) handle_frame(Channel::kUsb, frame);
}

void Relay::on_radio_frame(const uint8_t* frame, size_t size) {
  if (size != kFrameBytes) return;  // S9
  handle_frame(Channel::kRadio, frame);
}

void Relay::on_link_lost(Channel channel) { close_session(get_host(channel)); }

void Relay::update_clock() {
  const uint32_t clock_us = board_.read_clock_us();
  now_us_ += clock_us - clock_us_;  // Unsigned, so correct across a wraparound.
  clock_us_ = clock_us;
}

void Relay::update_stop_latch() {
  const bool pressed = board_.is_stop_pressed();
  if (!pressed && board_.is_release_pressed()) stopped_ = false;
  if (pressed) stopped_ = true;  // S8
  if (stopped_) disable();  // S8
}

void Relay::run_safety_checks() {
  update_clock();
  update_stop_latch();
  if (now_us_ - heartbeat_us_ > kHeartbeatTimeoutUs) disable();  // S8
  // The hardware timer has normally done this already.
  if (now_us_ >= pulse_ends_us_) board_.end_pulse();  // S8
  for (Host& host : hosts_) {
    if (now_us_ - host.session.last_command_us() > kSessionTimeoutUs) close_session(host);  // S9
  }
  if (stopped_ != (persistent_.stopped == PersistentState::kTrueMarker)) {  // S8
    persistent_.stopped = stopped_ ? PersistentState::kTrueMarker : 0;
    board_.save_state(persistent_);
  }
}

void Relay::disable() {
  owner_ = nullptr;
  board_.end_pulse();
}

void Relay::close_session(Host& host) {
  if (owner_ == &host) disable();  // S8
  host.session.close();
  host.arming_id = 0;
}

void Relay::handle_frame(Channel channel, const uint8_t* frame) {
  // First, so that a frame queued during a stall cannot mask the missed heartbeats.
  run_safety_checks();
  if (frame[0] == kHello) return handle_hello(channel, frame);
  if (frame[0] == kSetKey) return handle_set_key(channel, frame);
  if (frame[0] != kPoll && frame[0] != kPulse) return;  // S9

  Host& host = get_host(channel);
  const Session::AuthResult auth_result = host.session.authenticate(frame, now_us_);
  if (auth_result == Session::AuthResult::kNone) return;  // S9
  const uint32_t argument32 = read_uint_le(frame + kArgument32Offset, 4);
  const uint32_t argument16 = read_uint_le(frame + kArgument16Offset, 2);
  Outcome outcome = Outcome::kNone;
  if (frame[0] == kPoll) {
    handle_poll(host, argument32, argument16 != 0);
  } else {
    outcome = handle_pulse(host, argument32, argument16, auth_result == Session::AuthResult::kSham);
  }
  send_answer(channel, frame, outcome);
}

void Relay::handle_hello(Channel channel, const uint8_t* hello) {
  const bool paired = persistent_.paired == PersistentState::kTrueMarker;
  uint8_t challenge[kFrameBytes] = {kChallenge, kVersion, paired};
  write_uint_le(challenge + 4, 8, id_);
  write_uint_le(challenge + 12, kNonceBytes, ++nonce_);
  Host& host = get_host(channel);
  close_session(host);
  send(channel, challenge);
  if (!paired) return;  // S9
  host.session.open(persistent_.key, hello, challenge, now_us_);
}

void Relay::handle_set_key(Channel channel, const uint8_t* frame) {
  if (channel != Channel::kUsb) return;  // S9
  // Prevents a command with a corrupt first byte from being stored as the key.
  if (memcmp(frame + 1, "KEY", 3) != 0) return;  // S9
  if (owner_ != nullptr) return;  // S9
  for (Host& host : hosts_) close_session(host);
  memcpy(persistent_.key, frame + 4, kKeyBytes);
  persistent_.paired = PersistentState::kTrueMarker;
  board_.save_state(persistent_);
}

// Every poll carries the host's arming id, or 0 if disarmed, so a lost poll is harmless. Each id
// enables the relay once: after it has disabled itself, only a higher id enables it again.
void Relay::handle_poll(Host& host, uint32_t arming_id, bool heartbeat) {
  bool enables = arming_id != 0;
  if (arming_id <= host.arming_id) enables = false;  // S8
  if (enables) host.arming_id = arming_id;
  if (owner_ != nullptr && owner_ != &host) return;  // S9
  if (arming_id == 0) return disable();  // S8
  if (stopped_) return;  // S8
  if (enables) owner_ = &host;
  if (enables || heartbeat) heartbeat_us_ = now_us_;
}

Outcome Relay::handle_pulse(const Host& host, uint32_t deadline_us, uint32_t length_ms, bool sham) {
  // No interrupt may run between the last reads of the clock and the button, and the edge.
  board_.disable_interrupts();
  update_stop_latch();
  update_clock();
  Outcome outcome = get_refusal(host, deadline_us, length_ms);
  if (outcome == Outcome::kNone) {
    bool pin = true;
    if (sham) pin = false;  // S8
    board_.start_pulse(pin, length_ms * 1000);
    pulse_ends_us_ = now_us_ + length_ms * 1000;
    rate_limiter_.record_edge(now_us_);
    outcome = Outcome::kDelivered;
  }
  board_.enable_interrupts();
  return outcome;
}

Outcome Relay::get_refusal(const Host& host, uint32_t deadline_us, uint32_t length_ms) const {
  const int32_t remaining_us = static_cast<int32_t>(deadline_us - clock_us_);
  if (owner_ != &host) return Outcome::kDisabled;  // S8
  if (remaining_us <= 0) return Outcome::kLate;  // S8
  if (remaining_us > kMaxDeadlineAheadUs) return Outcome::kBadDeadline;  // S8
  if (length_ms == 0 || length_ms > kMaxPulseMs) return Outcome::kBadLength;  // S8
  return rate_limiter_.get_refusal(now_us_);
}

// For a delivered pulse, the clock last read is the time of its edge.
void Relay::send_answer(Channel channel, const uint8_t* command, Outcome outcome) {
  const Host& host = get_host(channel);
  State state = State::kDisabled;
  if (owner_ != nullptr) state = owner_ == &host ? State::kEnabled : State::kBusy;
  if (stopped_) state = State::kStopped;
  uint8_t frame[kFrameBytes] = {kAnswer};
  memcpy(frame + kCounterOffset, command + kCounterOffset, 4);
  write_uint_le(frame + kArgument32Offset, 4, clock_us_);
  frame[kArgument16Offset] = static_cast<uint8_t>(state);
  frame[kArgument16Offset + 1] = static_cast<uint8_t>(outcome);
  host.session.sign(frame);
  send(channel, frame);
}

void Relay::send(Channel channel, const uint8_t* frame) {
  if (channel == Channel::kRadio) return board_.send(channel, frame, kFrameBytes);
  uint8_t line[kLineBytes];
  write_hex(frame, kFrameBytes, line);
  line[kLineBytes - 1] = '\n';
  board_.send(channel, line, kLineBytes);
}

}  // namespace stimloop
