"""PET images and their hot spots. docs/pet.md has the equations. A constant that cites no origin is a choice."""
