"""Agents as actors on the bus: their addresses, their subscriptions, and the runs that messages start."""
