"""Runs the executor on a head. It makes outbound requests only, and no message gives it a command or an address."""
