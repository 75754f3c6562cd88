"""A thousand clusters, each with an agent."""
