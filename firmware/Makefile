# Builds that need no board. docs/relay.md says how to flash one.
BUILD ?= build
BEARSSL ?= /usr/include/bearssl
SEED ?= 1
ROUNDS ?= 2000000

CORE := $(wildcard relay/src/*.cpp)
SOURCES := $(CORE) $(wildcard relay/src/*.h)
SKETCH := relay/relay.ino $(shell find declarations -name '*.h')
FLAGS := -std=gnu++14 -Wall -Wextra -Wpedantic -Wconversion -Wshadow -Werror -Irelay/src
M4 := arm-none-eabi-g++ $(FLAGS) -mcpu=cortex-m4 -mthumb -mfloat-abi=softfp -mfpu=fpv4-sp-d16 \
	-Os -fno-exceptions -fno-rtti -isystem $(BUILD)/include

.PHONY: all library sketch cortex-m4 fuzz
all: library sketch cortex-m4 fuzz
library: $(BUILD)/librelay.so
sketch: $(BUILD)/libsketch.so
cortex-m4: $(BUILD)/core-m4.o $(BUILD)/sketch-m4.o
fuzz: $(BUILD)/fuzz
	$< $(SEED) $(ROUNDS)

$(BUILD)/librelay.so: host/library.cpp $(SOURCES) | $(BUILD)/include
	$(CXX) $(FLAGS) -O1 -shared -fPIC $< $(CORE) -lbearssl -o $@

$(BUILD)/libsketch.so: host/sketch.cpp $(SKETCH) $(SOURCES) | $(BUILD)/include
	$(CXX) $(FLAGS) -Ideclarations -shared -fPIC $< $(CORE) -lbearssl -o $@

$(BUILD)/fuzz: host/fuzz.cpp $(SOURCES) | $(BUILD)/include
	$(CXX) $(FLAGS) -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all $< $(CORE) -lbearssl -o $@

$(BUILD)/core-m4.o: $(SOURCES) | $(BUILD)/include
	$(M4) -r -nostdlib $(CORE) -o $@

$(BUILD)/sketch-m4.o: $(SKETCH) $(SOURCES) | $(BUILD)/include
	$(M4) -Ideclarations -include Arduino.h -x c++ -c $< -o $@

# The cross compiler must see BearSSL's headers and none of the host's others.
$(BUILD)/include:
	mkdir -p $@
	ln -s $(BEARSSL) $@/bearssl
