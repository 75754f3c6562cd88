"""Answers for people that join several features: summaries, history, demand, holds and problems."""
