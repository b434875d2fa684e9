"""The alerts that are one HTTP post. `services.py` has the table of their types."""
