"""Delays the packets between network namespaces. Their TCP runs end to end, so the kernel's buffers count.

    unshare --net python router.py ROUND_TRIP_MS ADDRESS=PID...

It gives each process's namespace a tunnel device with that address, and prints a line. Each line of input
then lists the addresses whose packets are dropped from there on. It ends with its input.
"""

import fcntl
import os
import select
import socket
import struct
import subprocess
import sys
import time
from collections import deque

TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x0001, 0x1000
# With packets this large, Python keeps up with what a link carries.
MTU = 65_000
QUEUE_PACKETS = 10_000
SOURCE, DESTINATION = slice(12, 16), slice(16, 20)


def tunnel(address: str, pid: str) -> int:
    device = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", b"far", IFF_TUN | IFF_NO_PI))
    subprocess.run(["ip", "link", "set", "far", "netns", pid], check=True)
    steps = f"link set far mtu {MTU} txqueuelen {QUEUE_PACKETS} up\naddr add {address}/24 dev far\n"
    steps += "link set lo up\n"
    subprocess.run(
        ["nsenter", "--net", "--target", pid, "ip", "-batch", "-"], input=steps, text=True, check=True
    )
    return device


def main() -> None:
    delay = float(sys.argv[1]) / 2000
    hosts = (host.split("=") for host in sys.argv[2:])
    devices = {socket.inet_aton(address): tunnel(address, pid) for address, pid in hosts}
    print("ready", flush=True)
    silent: set[bytes] = set()
    on_the_way: deque[tuple[float, bytes]] = deque()
    while True:
        wait = max(0, on_the_way[0][0] - time.monotonic()) if on_the_way else None
        for ready in select.select([sys.stdin.fileno(), *devices.values()], [], [], wait)[0]:
            if ready != sys.stdin.fileno():
                on_the_way.append((time.monotonic() + delay, os.read(ready, MTU)))
            elif line := sys.stdin.readline():
                silent = set(map(socket.inet_aton, line.split()))
                print("done", flush=True)
            else:
                return
        while on_the_way and on_the_way[0][0] <= time.monotonic():
            packet = on_the_way.popleft()[1]
            source, destination = packet[SOURCE], packet[DESTINATION]
            if packet[0] >> 4 == 4 and destination in devices and silent.isdisjoint((source, destination)):
                os.write(devices[destination], packet)


if __name__ == "__main__":
    main()
