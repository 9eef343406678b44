"""What a program costs, as data and as text."""
