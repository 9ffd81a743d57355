"""The ROS 2 interface: the segmenter node, its client and its tools. No other package imports rclpy.

The launch file imports `dds`, `presets` and `settings`, so those modules import neither rclpy nor torch.
"""
