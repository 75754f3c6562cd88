"""Apply the service's advice around Ray's own scheduler, which still does all the packing."""
