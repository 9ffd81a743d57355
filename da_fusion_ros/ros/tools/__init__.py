"""Programs that run beside the node: the camera publisher, the doctor and the demo."""
