"""What a job gets on spot traces, with and without steering. docs/steering.md describes the method."""
