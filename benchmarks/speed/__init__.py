"""The speed benchmark: each piece of work that users wait for, beside its peers."""
