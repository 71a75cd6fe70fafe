"""Erasing all that the store has of a tenant, a conversation or a label."""
