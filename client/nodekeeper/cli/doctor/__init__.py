"""The checks of `nodekeeper doctor`. They know the service only through its API."""
