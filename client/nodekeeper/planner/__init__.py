"""Decides which machines to launch, and which work to move. It is pure, and knows nothing of Ray's code."""
