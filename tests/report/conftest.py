from tests.fleet.conftest import graph, graph_file, mixed

__all__ = ["graph", "graph_file", "mixed"]
