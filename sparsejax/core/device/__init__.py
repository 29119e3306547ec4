"""What depends on the device: its tuning, its memory, and compiling for it."""
