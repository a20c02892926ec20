"""The jobs that users call: each reads its inputs, does its work, and returns a summary."""
