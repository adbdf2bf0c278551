"""The Parameter study widget."""
