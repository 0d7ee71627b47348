"""The container's health check. It imports nothing heavy, since it runs every few seconds."""

import http.client
import os
import sys

host = os.environ.get("EDGESTEREO_HOST", "127.0.0.1").strip("[]")
host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
connection = http.client.HTTPConnection(host, int(os.environ["EDGESTEREO_PORT"]), timeout=3)
try:
    connection.request("GET", "/health")
    response = connection.getresponse()
    print(response.read().decode().strip())
except (OSError, http.client.HTTPException) as cause:
    sys.exit(f"The page does not answer: {cause}")
sys.exit(response.status != 200)
