"""What an operator's command to a node or an operation sets off."""
