"""The Agent2Agent protocol: another program's agent as a member."""
