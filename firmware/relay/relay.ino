// The stimloop relay on an Arduino Nano 33 BLE: pins, timers, flash and radio for the core in src/.
#include <ArduinoBLE.h>
#include <ArduinoBearSSL.h>
#include <USB/PluggableUSBSerial.h>
#include <mbed.h>

#include "src/frame_queue.h"
#include "src/relay.h"

using stimloop::Channel;
using stimloop::PersistentState;

// Mbed's pin drivers, unlike Arduino's, allocate nothing and are safe in an interrupt.
mbed::DigitalOut triggerPin(P1_11, 0);        // D2
mbed::DigitalOut led(P0_13, 0);               // D13, the amber LED
mbed::InterruptIn stopButton(P1_12, PullUp);  // D3; normally closed, so a broken wire stops too
mbed::DigitalIn releaseButton(P1_15, PullUp); // D4; normally open
mbed::Timeout pulseTimer;
mbed::FlashIAP flashMemory;
volatile bool stopLatched = false;

BLEService relayService("5f1d0001-8c3b-4e6a-9b57-2d41c7a0e9f3");
// One byte more than a frame, because ArduinoBLE silently truncates a longer write.
BLECharacteristic commandCharacteristic("5f1d0002-8c3b-4e6a-9b57-2d41c7a0e9f3",
                                        BLEWrite | BLEWriteWithoutResponse,
                                        stimloop::kFrameBytes + 1);
BLECharacteristic answerCharacteristic("5f1d0003-8c3b-4e6a-9b57-2d41c7a0e9f3", BLENotify,
                                       stimloop::kFrameBytes);
char relayName[] = "stimloop-0000000000000000";
bool radioAvailable = false;
bool radioDisconnected = false;
stimloop::FrameQueue receivedFrames;

// ArduinoBLE requests these once for each connection, and Apple's hosts refuse an interval under
// 15 ms or a timeout under 6 s. The heartbeat, not this timeout, bounds a pulse on a lost link.
const uint16_t kConnectionInterval = 12;   // 15 ms, in units of 1.25 ms
const uint16_t kSupervisionTimeout = 600;  // 6 s, in units of 10 ms

// An unauthenticated peer occupies the only connection, so it is disconnected after this time.
const unsigned long kAuthenticationTimeoutMs = 10000;
unsigned long authenticationTimerStartMs = 0;

void setOutputsLow() {
  triggerPin.write(0);
  led.write(0);
}

void onStop() {
  setOutputsLow();
  stopLatched = true;
}

class NanoBoard final : public stimloop::Board {
 public:
  uint32_t read_clock_us() override { return static_cast<uint32_t>(micros()); }
  void disable_interrupts() override { core_util_critical_section_enter(); }
  void enable_interrupts() override { core_util_critical_section_exit(); }

  void start_pulse(bool pin, uint32_t length_us) override {
    pulseTimer.attach(setOutputsLow, std::chrono::microseconds(length_us));
    triggerPin.write(pin);
    led.write(1);
  }
  void end_pulse() override { setOutputsLow(); }

  bool is_stop_pressed() override {
    return core_util_atomic_exchange_bool(&stopLatched, false) || stopButton.read() == 1;
  }
  bool is_release_pressed() override { return releaseButton.read() == 0; }
  void feed_watchdog() override { mbed::Watchdog::get_instance().kick(); }

  void send(Channel channel, const uint8_t* bytes, size_t size) override {
    if (channel == Channel::kUsb) {
      _SerialUSB.write(bytes, size);
    } else {
      answerCharacteristic.writeValue(bytes, static_cast<int>(size));
    }
  }

  PersistentState load_state() override {
    PersistentState state = {};
    flashMemory.read(&state, get_last_sector_address(), sizeof state);
    return state;
  }
  void save_state(const PersistentState& state) override {
    flashMemory.erase(get_last_sector_address(),
                      flashMemory.get_sector_size(get_last_sector_address()));
    flashMemory.program(&state, get_last_sector_address(), sizeof state);
  }

 private:
  static uint32_t get_last_sector_address() {
    const uint32_t end = flashMemory.get_flash_start() + flashMemory.get_flash_size();
    return end - flashMemory.get_sector_size(end - 1);
  }
};

NanoBoard nano;
stimloop::Relay* relay = nullptr;

// Reads the chip's hardware random number generator. Call it before the BLE stack takes that over.
uint64_t generateRandomSeed() {
  uint64_t seed = 0;
  NRF_RNG->CONFIG = 1;  // Bias correction.
  NRF_RNG->TASKS_START = 1;
  for (size_t i = 0; i < sizeof seed; ++i) {
    NRF_RNG->EVENTS_VALRDY = 0;
    while (NRF_RNG->EVENTS_VALRDY == 0) {
    }
    seed = seed << 8 | NRF_RNG->VALUE;
  }
  NRF_RNG->TASKS_STOP = 1;
  return seed;
}

// Sending an answer can poll the radio, and the core is not re-entrant, so the handlers only
// record events.
void onDisconnect(BLEDevice) {
  radioDisconnected = true;
  receivedFrames.clear();
}

// The characteristic holds only the latest write, so each is copied as it arrives.
void onWrite(BLEDevice, BLECharacteristic characteristic) {
  receivedFrames.push(characteristic.value(), static_cast<size_t>(characteristic.valueLength()));
}

void pollRadio() {
  BLE.poll();
  if (radioDisconnected) relay->on_link_lost(Channel::kRadio);
  radioDisconnected = false;
  // One frame at most, so that a flood cannot starve the rest of the loop.
  uint8_t frame[stimloop::kFrameBytes];
  if (receivedFrames.pop(frame)) relay->on_radio_frame(frame, sizeof frame);
  if (!BLE.connected() || relay->is_authenticated(Channel::kRadio))
    authenticationTimerStartMs = millis();
  if (millis() - authenticationTimerStartMs > kAuthenticationTimeoutMs) BLE.disconnect();
}

void startRadio(uint64_t id) {
  uint8_t idBytes[8];
  stimloop::write_uint_le(idBytes, sizeof idBytes, id);
  stimloop::write_hex(idBytes, sizeof idBytes, reinterpret_cast<uint8_t*>(strchr(relayName, '0')));
  BLE.setLocalName(relayName);
  BLE.setDeviceName(relayName);
  BLE.setAdvertisedService(relayService);
  relayService.addCharacteristic(commandCharacteristic);
  relayService.addCharacteristic(answerCharacteristic);
  BLE.addService(relayService);
  BLE.setEventHandler(BLEDisconnected, onDisconnect);
  commandCharacteristic.setEventHandler(BLEWritten, onWrite);
  BLE.setConnectionInterval(kConnectionInterval, kConnectionInterval);
  BLE.setSupervisionTimeout(kSupervisionTimeout);
  BLE.advertise();
}

void setup() {
  _SerialUSB.begin(115200);
  flashMemory.init();
  stopButton.rise(onStop);
  const uint64_t id = static_cast<uint64_t>(NRF_FICR->DEVICEID[1]) << 32 | NRF_FICR->DEVICEID[0];
  static stimloop::Relay core(nano, id, generateRandomSeed());
  relay = &core;
  radioAvailable = BLE.begin() != 0;
  if (radioAvailable) startRadio(id);
  mbed::Watchdog::get_instance().start(stimloop::kWatchdogTimeoutMs);
}

void loop() {
  relay->run();
  if (!_SerialUSB.connected()) relay->on_link_lost(Channel::kUsb);
  // One line at most, so that a flood cannot starve the rest.
  for (size_t i = 0; i < stimloop::kLineBytes && _SerialUSB.available() > 0; ++i) {
    relay->on_usb_byte(static_cast<uint8_t>(_SerialUSB.read()));
  }
  if (radioAvailable) pollRadio();
}
