"""The extras that run real processes, one module each."""
