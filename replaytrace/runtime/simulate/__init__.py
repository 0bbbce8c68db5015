"""Stand-ins for the outside world, which answer a fork once it asks for something that its parent did not."""
