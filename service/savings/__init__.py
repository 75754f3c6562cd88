"""What spot machines and moves have saved, and what the suggested moves would."""
