"""Code shared by all services: messages, topics, runners, the state store and settings."""
