"""From masks to objects: point clouds, boxes, relations, pick order, tracking and planner exports."""
