"""The scene generator: objects on tables, in totes and on shelves, rendered on the CPU."""
