"""Declares `NodeSettings` as ROS parameters."""

from dataclasses import replace
from difflib import get_close_matches

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor, SetParametersResult
from rclpy.node import Node
from rclpy.parameter import Parameter

from da_fusion_ros.errors import InputError
from da_fusion_ros.ros.settings import PARAMETER_NAMES, NodeSettings
from da_fusion_ros.settings import Setting

RCLPY_PARAMETER_NAMES = ("use_sim_time", "start_type_description_service")


class NodeParameters:
    """Keeps `settings` equal to the parameters of a node that declares its overrides automatically."""

    def __init__(self, node: Node) -> None:
        self.is_configured = False
        """While True, only live settings can be changed."""
        overrides = {name: node.get_parameter(name).value for name in node.get_parameters_by_prefix("")}
        for name in overrides.keys() - {*PARAMETER_NAMES, *RCLPY_PARAMETER_NAMES}:
            node.get_logger().warning(_describe_unknown_parameter(name))
        self.settings = NodeSettings(**{name: overrides[name] for name in PARAMETER_NAMES if name in overrides})
        for setting in self.settings.get_declarations():
            if setting.name in overrides:
                node.undeclare_parameter(setting.name)
            value = getattr(self.settings, setting.name)
            node.declare_parameter(setting.name, value, _build_descriptor(setting), ignore_override=True)
        node.add_on_set_parameters_callback(self._apply_changes)

    def _apply_changes(self, parameters: list[Parameter]) -> SetParametersResult:
        changes = {parameter.name: parameter.value for parameter in parameters if parameter.name in PARAMETER_NAMES}
        try:
            if self.is_configured:
                self.settings = self.settings.with_changes(**changes)
            else:
                self.settings = replace(self.settings, **changes)
        except InputError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)


def _describe_unknown_parameter(name: str) -> str:
    message = f"there is no parameter {name!r}, so it has no effect"
    if similar_names := get_close_matches(name, PARAMETER_NAMES, n=1):
        message += f"; did you mean {similar_names[0]}?"
    return message


def _build_descriptor(setting: Setting) -> ParameterDescriptor:
    # The setting checks the type. It accepts 2 for 2.0, which ROS's static typing would reject.
    descriptor = ParameterDescriptor(description=setting.description, dynamic_typing=True)
    descriptor.additional_constraints = ", ".join(setting.choices) if setting.live else "fixed once configured"
    if setting.range:
        minimum, maximum = setting.range
        if isinstance(setting.default, float):
            descriptor.floating_point_range = [FloatingPointRange(from_value=float(minimum), to_value=float(maximum))]
        else:
            descriptor.integer_range = [IntegerRange(from_value=int(minimum), to_value=int(maximum), step=1)]
    return descriptor
