"""Run `pulumi up` or `preview` where Pulumi's Python language host is not installed.

This is what the Automation API does with an inline program: serve the program from this process, and point the CLI
at it. It is done directly so that the CLI's own output and exit status come through, and nothing else is timed.
"""

import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc  # type: ignore[import-untyped]
from pulumi.automation._server import LanguageServer
from pulumi.runtime.proto import language_pb2_grpc


def _program() -> None:
    runpy.run_path(".", run_name="__main__")


if __name__ == "__main__":
    server = grpc.server(ThreadPoolExecutor(4), options=[("grpc.max_receive_message_length", 400 << 20)])
    language_pb2_grpc.add_LanguageRuntimeServicer_to_server(LanguageServer(_program), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    status = subprocess.run(["pulumi", *sys.argv[1:], f"--client=127.0.0.1:{port}"]).returncode
    server.stop(0)
    sys.exit(status)
