"""`da-fusion doctor`: checks the camera, TF, the node and the model."""

import argparse

from da_fusion_ros.ros.presets import PRESETS, format_template, parse_namespace
from da_fusion_ros.ros.settings import NODE_NAME, NodeSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--namespace", default="", help="the node's namespace, as given to the launch file")
    parser.add_argument(
        "--camera", default="generic", choices=PRESETS, help="the preset whose topics are checked if no node is running"
    )
    parser.add_argument(
        "--model",
        default=NodeSettings.model,
        help="the model to load if no node is running; the first load on a CPU converts it, which takes up to two "
        "minutes (default: %(default)s)",
    )
    parser.add_argument("--frame", default="", help="a robot frame that TF must connect to the camera")
    parser.add_argument(
        "--views",
        type=int,
        default=1,
        choices=range(1, 10),
        metavar="N",
        help="for a wrist camera: wait while you move it to N poses, and report how far static objects move",
    )
    parser.add_argument("--wait", type=float, default=6.0, help="the timeout of each check, in seconds (default: 6)")


def run(args: argparse.Namespace) -> int:
    from da_fusion_ros.ros.process import open_node
    from da_fusion_ros.ros.tools.checks import Level
    from da_fusion_ros.ros.tools.doctor import Doctor

    namespace = parse_namespace(args.namespace)
    topics = [format_template(topic, namespace) for topic in PRESETS[args.camera].topics]
    settings = NodeSettings(model=args.model)
    exit_code = 0
    with open_node("da_fusion_doctor", args.ros_args, namespace) as node:
        doctor = Doctor(node, node.resolve_topic_name(NODE_NAME), args.wait, args.views)
        for result in doctor.run_checks(topics, settings, args.frame):
            print(f"{result.level:8}{result.message}", flush=True)
            if result.level == Level.PROBLEM:
                exit_code = 1
    return exit_code
