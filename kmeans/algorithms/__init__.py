"""The clustering algorithms, written once against `Backend`. None depends on the item type."""
