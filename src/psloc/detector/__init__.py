"""The frozen, validated description of a detector, and its presets."""
