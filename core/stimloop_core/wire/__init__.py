"""The MQTT layer: message types, topics and the broker connection."""
