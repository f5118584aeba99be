"""The stage protocol and its runners: chained in one process, or as an MQTT service."""
