"""The commands that come with the server. They are added to the `nodekeeper` command of the client package."""
