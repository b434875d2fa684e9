"""`headrace run`: one flow, to its end."""
