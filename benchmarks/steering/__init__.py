"""What a job gets on spot traces, with and without steering. docs/replay.md describes the method."""
