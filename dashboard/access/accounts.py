"""Which account holds the client's end of a TCP connection within this machine."""

import os
import socket
import struct
import sys
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

import psutil

# The messages of sock_diag(7), from linux/netlink.h and linux/inet_diag.h.
NETLINK_SOCK_DIAG = 4
SOCK_DIAG_BY_FAMILY = 20
NLM_F_REQUEST = 1
TCP_ESTABLISHED = 1
ANY = 0xFFFFFFFF
HEADER = struct.Struct("=IHH8x")  # Length, type, flags.
QUESTION = struct.Struct("=BB2xI36s4xII")  # Family, protocol, states, ends, the socket's cookie.
ENDS = struct.Struct("!HH16s16s")  # The socket's port, its peer's, and their two addresses.
ANSWER = struct.Struct("=xB62xII")  # State, user id, inode.


class Endpoint(NamedTuple):
    """One end of a TCP connection."""

    address: IPv4Address | IPv6Address
    port: int


def endpoint(host: str, port: int) -> Endpoint:
    """An endpoint in one spelling: a dual-stack socket writes 127.0.0.1 as ::ffff:127.0.0.1."""
    address = ip_address(host)
    if isinstance(address, IPv6Address) and address.ipv4_mapped:
        return Endpoint(address.ipv4_mapped, port)
    return Endpoint(address, port)


def account_from_kernel(client: Endpoint, server: Endpoint) -> int | None:
    """The user id of the client's socket, or None if Linux knows of no such open connection.

    This is one look-up in a hash table, where /proc/net/tcp would list every socket.
    """
    if sys.platform != "linux":
        raise OSError("Only Linux has sock_diag.")
    family = socket.AF_INET if client.address.version == 4 else socket.AF_INET6
    ends = ENDS.pack(client.port, server.port, client.address.packed, server.address.packed)
    question = QUESTION.pack(family, socket.IPPROTO_TCP, ANY, ends, ANY, ANY)
    header = HEADER.pack(HEADER.size + QUESTION.size, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, NETLINK_SOCK_DIAG) as kernel:
        kernel.settimeout(1)
        kernel.send(header + question)
        reply = kernel.recv(8192)
    _, reply_type, _ = HEADER.unpack_from(reply)
    if reply_type != SOCK_DIAG_BY_FAMILY:
        return None
    state, account, inode = ANSWER.unpack_from(reply, HEADER.size)
    # A closed socket lingers with no inode and user id 0, which is root's. Once it is gone,
    # the kernel answers with any socket that listens on the client's port.
    if state != TCP_ESTABLISHED or inode == 0:
        return None
    return account


class OwnProcesses:
    """Looks for a connection in this account's processes, which is all that macOS shows a user."""

    def __init__(self) -> None:
        self.last_holder = os.getpid()

    def hold(self, client: Endpoint, server: Endpoint) -> bool:
        """Whether one of the processes has the client's socket."""
        # A browser makes all its connections from one process, so the search is rarely needed.
        if _holds(self.last_holder, client, server):
            return True
        for pid in reversed(psutil.pids()):
            if _holds(pid, client, server):
                self.last_holder = pid
                return True
        return False


def _holds(pid: int, client: Endpoint, server: Endpoint) -> bool:
    with suppress(psutil.Error, OSError):
        process = psutil.Process(pid)
        if process.uids().real == os.geteuid():
            return any(
                connection.status == psutil.CONN_ESTABLISHED
                and endpoint(*connection.laddr) == client
                and endpoint(*connection.raddr) == server
                for connection in process.net_connections("tcp")
            )
    return False
