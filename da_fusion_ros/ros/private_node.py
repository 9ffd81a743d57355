"""A hidden node with its own context and executor, for the clients."""

import uuid
from typing import Self

from rclpy.context import Context
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node


class PrivateNodeOwner:
    """The base of a client that works without `rclpy.init` and inside any callback."""

    def __init__(self, name: str, domain_id: int | None = None) -> None:
        self._context = Context()
        self._context.init(args=[], initialize_logging=False, domain_id=domain_id)
        self._node = Node(
            f"_{name}_{uuid.uuid4().hex}", context=self._context, enable_rosout=False, start_parameter_services=False
        )
        self._executor = SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self._node)

    def close(self) -> None:
        self._executor.shutdown()
        self._node.destroy_node()
        self._context.try_shutdown()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
