"""Reading the event feed, and what webhooks are sent."""
