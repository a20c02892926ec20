"""Builds and starts the C# reference, on .NET or on Mono."""

from simulator.runtimes.dotnet.build import SOURCES, Host, tool_command

__all__ = ["SOURCES", "Host", "tool_command"]
