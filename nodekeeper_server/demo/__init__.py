"""`nodekeeper demo`, and the local Ray cluster that it shares with the tests."""
