"""The segmenter node. `segmenter_node` connects the other modules: inputs, services, worker, pipeline, outputs."""
