"""What is measured from events."""
