"""The rules. They take rows and a command, change the rows and return effects; they touch nothing else."""
