"""Run an `edgestereo` command, and end at once if anything in it tries to reach the network.

Usage: python -m tests.telemetry_probe [COMMAND ...]

An audit hook sees Python's sockets before they connect. It also stops ONNX Runtime and OpenVINO
from loading with telemetry on, so even a failing test sends nothing. In an empty network namespace,
the kernel's count of unroutable packets also shows what compiled code tried.
"""

import os
import socket
import sys
from pathlib import Path

NETWORK_EVENTS = {
    *("socket.connect", "socket.sendto", "socket.sendmsg"),
    *("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"),
}
# A server of the test's own, on 127.0.0.1.
ALLOWED_PORT = int(os.environ.get("PROBE_ALLOWED_PORT", -1))


def refuse(reason):
    print(f"Refused: {reason}", file=sys.stderr, flush=True)
    os._exit(3)  # an exception could be caught and ignored


def audit(event, arguments):
    if event in NETWORK_EVENTS:
        address = arguments[1] if isinstance(arguments[0], socket.socket) else arguments[:2]
        if address != ("127.0.0.1", ALLOWED_PORT):
            refuse(f"{event} {address}")
    elif event == "import":
        library = arguments[0].partition(".")[0]
        if library == "onnxruntime" and os.environ.get("ORT_DISABLE_TELEMETRY") != "1":
            refuse("ONNX Runtime with its telemetry on")
        if library == "openvino_telemetry" and sys.modules.get(library, "absent") is not None:
            refuse("OpenVINO with its telemetry on")


def check_unroutable_packets():
    lines = Path("/proc/net/snmp").read_text().splitlines()
    counts = dict(zip(lines[0].split(), lines[1].split(), strict=True))
    if (ipv6 := Path("/proc/net/snmp6")).exists():
        counts |= dict(line.split() for line in ipv6.read_text().splitlines())
    if int(counts["OutNoRoutes"]) or int(counts.get("Ip6OutNoRoutes", 0)):
        refuse("a packet with no route")


if __name__ == "__main__":
    sys.addaudithook(audit)
    from edgestereo.cli.main import main

    main(sys.argv[1:], standalone_mode=False)
    if os.environ.get("PROBE_ISOLATED"):
        check_unroutable_packets()
    print(*sys.modules)
