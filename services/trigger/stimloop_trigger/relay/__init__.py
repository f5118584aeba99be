"""Drivers for the relay, which turns a pulse order into an edge on a stimulator's trigger pin."""
