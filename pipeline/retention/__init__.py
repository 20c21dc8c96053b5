"""Decides which sessions move. Every function is pure, so that audit and replay reproduce a decision exactly."""
