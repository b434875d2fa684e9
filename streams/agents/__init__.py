"""The agents, each of which only decodes, calls the engine and writes; and the processes that hold them."""
