"""Ready-made extensions of an agent, built on the same interface as users' own."""
