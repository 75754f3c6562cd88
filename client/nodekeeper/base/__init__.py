"""What the service and the agent both stand on. It is no part of the client's public interface."""
