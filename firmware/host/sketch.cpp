// The sketch as a shared library, with mocks of declarations/. The tests drive its radio.
#include <Arduino.h>

#include <deque>
#include <functional>
#include <vector>

#include "../relay/relay.ino"

namespace {

std::deque<std::function<void()>> radio_events;  // BLE.poll() dispatches all of them.
std::vector<uint8_t> written_value;              // A characteristic holds only the latest write.
void (*write_handler)(BLEDevice, BLECharacteristic);
void (*disconnect_handler)(BLEDevice);
BLELocalDevice local_device;
NRF_FICR_Type factory_registers = {{1, 2}};
NRF_RNG_Type random_registers = {0, 0, 0, 0, 0};

}  // namespace

extern "C" {

int notification_count, write_properties, min_interval, max_interval, supervision_timeout;

// setup() waits for the chip's random number generator, which is not simulated.
void start_sketch() {
  static stimloop::Relay core(nano, 1, 1);
  relay = &core;
  radioAvailable = true;
  startRadio(1);
}

void run_loop() { loop(); }

void queue_write(const uint8_t* bytes, size_t size) {
  radio_events.push_back([value = std::vector<uint8_t>(bytes, bytes + size)] {
    written_value = value;
    write_handler(BLEDevice(), commandCharacteristic);
  });
}

void queue_disconnect() {
  radio_events.push_back([] { disconnect_handler(BLEDevice()); });
}
}

BLELocalDevice& BLE = local_device;
void BLELocalDevice::poll() {
  for (; !radio_events.empty(); radio_events.pop_front()) radio_events.front()();
}
void BLELocalDevice::setEventHandler(BLEDeviceEvent, void (*handler)(BLEDevice)) {
  disconnect_handler = handler;
}
void BLELocalDevice::setConnectionInterval(uint16_t minimum, uint16_t maximum) {
  min_interval = minimum;
  max_interval = maximum;
}
void BLELocalDevice::setSupervisionTimeout(uint16_t timeout) { supervision_timeout = timeout; }
int BLELocalDevice::begin() { return 1; }
bool BLELocalDevice::connected() const { return true; }
bool BLELocalDevice::disconnect() { return true; }
void BLELocalDevice::setAdvertisedService(const BLEService&) {}
void BLELocalDevice::setLocalName(const char*) {}
void BLELocalDevice::setDeviceName(const char*) {}
void BLELocalDevice::addService(BLEService&) {}
int BLELocalDevice::advertise() { return 1; }
BLEService::BLEService(const char*) {}
void BLEService::addCharacteristic(BLECharacteristic&) {}

BLECharacteristic::BLECharacteristic(const char*, uint16_t properties, int, bool) {
  if (properties != BLENotify) write_properties = properties;
}
void BLECharacteristic::setEventHandler(int, void (*handler)(BLEDevice, BLECharacteristic)) {
  write_handler = handler;
}
const uint8_t* BLECharacteristic::value() const { return written_value.data(); }
int BLECharacteristic::valueLength() const { return static_cast<int>(written_value.size()); }
int BLECharacteristic::writeValue(const uint8_t[], int) { return ++notification_count; }

// The rest of the board is inert: no time passes, no button is pressed, and the flash is unpaired.
NRF_FICR_Type* const NRF_FICR = &factory_registers;
NRF_RNG_Type* const NRF_RNG = &random_registers;
unsigned long millis() { return 0; }
unsigned long micros() { return 0; }
void core_util_critical_section_enter() {}
void core_util_critical_section_exit() {}
bool core_util_atomic_exchange_bool(volatile bool*, bool) { return false; }

USBSerial _SerialUSB;
void USBSerial::begin(unsigned long) {}
bool USBSerial::connected() { return false; }
int USBSerial::available() { return 0; }
int USBSerial::read() { return -1; }
size_t USBSerial::write(const uint8_t*, size_t size) { return size; }

namespace mbed {

DigitalOut::DigitalOut(PinName, int) {}
void DigitalOut::write(int) {}
DigitalIn::DigitalIn(PinName, PinMode) {}
int DigitalIn::read() { return 1; }
InterruptIn::InterruptIn(PinName, PinMode) {}
int InterruptIn::read() { return 0; }
void InterruptIn::rise(void (*)()) {}
void Timeout::attach(void (*)(), std::chrono::microseconds) {}
Watchdog& Watchdog::get_instance() {
  static Watchdog watchdog;
  return watchdog;
}
bool Watchdog::start(uint32_t) { return true; }
void Watchdog::kick() {}
int FlashIAP::init() { return 0; }
int FlashIAP::read(void*, uint32_t, uint32_t) { return 0; }
int FlashIAP::program(const void*, uint32_t, uint32_t) { return 0; }
int FlashIAP::erase(uint32_t, uint32_t) { return 0; }
uint32_t FlashIAP::get_sector_size(uint32_t) const { return 0; }
uint32_t FlashIAP::get_flash_start() const { return 0; }
uint32_t FlashIAP::get_flash_size() const { return 0; }

}  // namespace mbed
