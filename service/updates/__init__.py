"""What a status update, a cloud's notice or a heartbeat sets off."""
