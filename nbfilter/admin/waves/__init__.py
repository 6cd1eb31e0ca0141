"""Stop a wave: find and retract its delivered copies, and release a braked login."""
