"""Reads wearable sensors (IMU and EMG): exported files and live connections."""
