// Feeds the core noise, corrupt and replayed frames among valid ones, under sanitizers.
// Usage: fuzz SEED ROUNDS. Aborts on a pulse that had no valid order or that violates a limit.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>
#include <vector>

#include "relay.h"

using namespace stimloop;
using Bytes = std::vector<uint8_t>;

namespace {

void require(bool condition, const char* invariant) {
  if (condition) return;
  std::fprintf(stderr, "failed: %s\n", invariant);
  std::abort();
}

struct InvariantCheckingBoard final : Board {
  uint32_t read_clock_us() override { return static_cast<uint32_t>(now_us); }
  void disable_interrupts() override { interrupts_disabled = true; }
  void enable_interrupts() override { interrupts_disabled = false; }
  void start_pulse(bool, uint32_t length_us) override {
    const size_t count = edges_us.size();
    require(is_valid_order, "only a valid, new order pulses");
    require(interrupts_disabled, "interrupts are disabled at the edge");
    require(!stop, "no pulse while Stop is down");
    require(length_us <= 1000000, "at most 1 s long");
    require(count < 1 || now_us - edges_us[count - 1] >= 1200000, "at least 1.2 s apart");
    require(count < 40 || now_us - edges_us[count - 40] >= 60000000, "at most 40 a minute");
    edges_us.push_back(now_us);
  }
  void end_pulse() override {}
  bool is_stop_pressed() override { return stop; }
  bool is_release_pressed() override { return true; }
  void feed_watchdog() override {}
  void send(Channel, const uint8_t* bytes, size_t size) override {
    require(!interrupts_disabled, "nothing is sent with interrupts disabled");
    sent.assign(bytes, bytes + size);
  }
  PersistentState load_state() override { return state; }
  void save_state(const PersistentState& new_state) override {
    require(std::memcmp(new_state.key, state.key, kKeyBytes) == 0, "noise never changes the key");
    state = new_state;
  }

  uint64_t now_us = 0;
  bool interrupts_disabled = false, stop = false, is_valid_order = false;
  PersistentState state = {{7, 1, 4}, 0, PersistentState::kTrueMarker};
  Bytes sent;
  std::vector<uint64_t> edges_us;
};

class Fuzzer {
 public:
  explicit Fuzzer(uint64_t seed) : random_(seed) {}

  size_t get_pulse_count() const { return board_.edges_us.size(); }

  void run_power_cycle(long rounds) {
    Relay relay(board_, 1, random_());
    for (long round = 0; round < rounds; ++round) {
      board_.now_us += random_below(2000) ? random_below(30000) : random_below(5000000);
      board_.stop = random_below(500) == 0;
      if (random_below(2)) relay.run();
      if (random_below(1000) == 0) relay.on_link_lost(Channel::kRadio);
      if (!relay.is_authenticated(Channel::kRadio)) open_session(relay);
      const Bytes order = make_command();
      if (random_below(2)) {
        board_.is_valid_order = true;
        relay.on_radio_frame(order.data(), order.size());
        board_.is_valid_order = false;
        used_frames_[random_below(used_frames_.size())] = order;
      }
      deliver(relay, random_below(4) ? corrupt_frame(order)
                                     : used_frames_[random_below(used_frames_.size())]);
    }
  }

 private:
  size_t random_below(size_t limit) { return random_() % limit; }
  uint8_t random_byte() { return static_cast<uint8_t>(random_()); }

  void open_session(Relay& relay) {
    const uint8_t hello[kFrameBytes] = {kHello, random_byte()};
    relay.on_radio_frame(hello, sizeof hello);
    host_.open(board_.state.key, hello, board_.sent.data(), 0);
  }

  Bytes make_command() {
    Bytes frame(kFrameBytes);
    const bool pulse = random_below(2);
    frame[0] = pulse ? kPulse : kPoll;
    write_uint_le(&frame[kCounterOffset], 4, ++counter_);
    write_uint_le(&frame[kArgument32Offset], 4,
                  pulse ? board_.now_us + random_below(400000) - 50000 : counter_);
    write_uint_le(&frame[kArgument16Offset], 2, random_below(8) ? random_below(1100) : random_());
    host_.sign(frame.data());
    return frame;
  }

  Bytes corrupt_frame(const Bytes& order) {
    Bytes frame = order;
    if (random_below(2)) frame.resize(random_below(64), random_byte());
    for (size_t n = random_below(4) ? random_below(3) : 64; n > 0 && !frame.empty(); --n) {
      frame[random_below(frame.size())] = random_byte();
    }
    if (frame == order) frame.pop_back();
    return Bytes(frame.begin(), frame.end());  // Exact capacity, so ASan catches overreads.
  }

  void deliver(Relay& relay, const Bytes& frame) {
    if (random_below(2)) return relay.on_radio_frame(frame.data(), frame.size());
    Bytes line(2 * frame.size());
    write_hex(frame.data(), frame.size(), line.data());
    for (uint8_t byte : random_below(4) ? line : frame) relay.on_usb_byte(byte);
    if (random_below(8)) relay.on_usb_byte('\n');
  }

  std::mt19937_64 random_;
  InvariantCheckingBoard board_;
  Session host_;
  uint32_t counter_ = 0;
  std::vector<Bytes> used_frames_{64};
};

}  // namespace

int main(int count, char** arguments) {
  require(count == 3, "usage: fuzz SEED ROUNDS");
  const long rounds = std::atol(arguments[2]), rounds_per_cycle = 10000;
  Fuzzer fuzzer(std::strtoull(arguments[1], nullptr, 10));
  for (long completed_rounds = 0; completed_rounds < rounds; completed_rounds += rounds_per_cycle) {
    fuzzer.run_power_cycle(rounds_per_cycle);
  }
  std::printf("%zu valid pulses\n", fuzzer.get_pulse_count());
}
