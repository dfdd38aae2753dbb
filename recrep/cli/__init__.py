"""The recrep command: arguments in, one call, a message out."""
