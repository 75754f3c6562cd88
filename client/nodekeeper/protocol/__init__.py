"""The plain data that passes between the service, which decides, and the executor, which acts."""
