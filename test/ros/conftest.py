import pytest


@pytest.fixture(scope="module")
def shared_harness():
    """One node with the stub predictor, for all tests of a module."""
    from harness import start_node  # Imported here, as it needs rclpy and some test modules do not.

    with start_node() as harness:
        yield harness


@pytest.fixture
def harness(shared_harness):
    """The module's node, with default settings and new reliable camera publishers."""
    shared_harness.reset()
    return shared_harness


@pytest.fixture(scope="module")
def ros_context():
    """An initialised rclpy context, for nodes in the test's own process."""
    context = pytest.importorskip("rclpy").Context()
    context.init(args=[])
    yield context
    context.try_shutdown()
