"""`nodekeeper attach`: make a cluster's own file start the agent."""
