// The calls that the sketch makes into ArduinoBLE.
#pragma once

#include <stdint.h>

enum BLEProperty { BLEWriteWithoutResponse = 0x04, BLEWrite = 0x08, BLENotify = 0x10 };
enum BLECharacteristicEvent { BLEWritten = 3 };
enum BLEDeviceEvent { BLEDisconnected = 1 };

class BLEDevice {};

class BLECharacteristic {
 public:
  BLECharacteristic(const char* uuid, uint16_t permissions, int size, bool fixed_length = false);
  const uint8_t* value() const;
  int valueLength() const;
  int writeValue(const uint8_t bytes[], int size);
  void setEventHandler(int event, void (*handler)(BLEDevice, BLECharacteristic));
};

class BLEService {
 public:
  BLEService(const char* uuid);
  void addCharacteristic(BLECharacteristic& characteristic);
};

class BLELocalDevice {
 public:
  int begin();
  void poll();
  bool connected() const;
  bool disconnect();
  void setAdvertisedService(const BLEService& service);
  void setLocalName(const char* name);
  void setDeviceName(const char* name);
  void addService(BLEService& service);
  int advertise();
  void setEventHandler(BLEDeviceEvent event, void (*handler)(BLEDevice));
  void setConnectionInterval(uint16_t shortest, uint16_t longest);
  void setSupervisionTimeout(uint16_t timeout);
};
extern BLELocalDevice& BLE;
