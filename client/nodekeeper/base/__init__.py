"""Code that the service and the agent share. It is not part of the client's public interface."""
