"""Nothing imports this, and no message may."""
