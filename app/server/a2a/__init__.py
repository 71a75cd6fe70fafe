"""A served team as an agent of the Agent2Agent protocol. A task is a run, and a context is a conversation."""
