"""The graph contract: what a graph, its manifest, a state and a trace hold."""
