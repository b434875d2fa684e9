"""`headrace import`: moving from Kestra."""
