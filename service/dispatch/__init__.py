"""The service's side of the seam: it hands the executor its work, and stores what comes back."""
