"""A container's health check: prints the `/health` response, and fails unless it is 200.

It runs every few seconds and shares the CPU with the services, so it avoids slow imports.
"""

import os
import socket
import sys

if __name__ == "__main__":
    try:
        address = "127.0.0.1", int(os.environ["STIMLOOP_METRICS_PORT"])
        with socket.create_connection(address, timeout=3) as connection:
            connection.sendall(b"GET /health HTTP/1.0\r\n\r\n")
            headers, _, body = connection.makefile("rb").read().partition(b"\r\n\r\n")
    except OSError as error:
        sys.exit(f"The service does not answer: {error}.")
    print(body.decode())
    sys.exit(not headers.startswith(b"HTTP/1.0 200"))
