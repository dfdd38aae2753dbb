"""Models, put together from the parts in recrep.nn."""
