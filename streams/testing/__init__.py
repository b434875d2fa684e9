"""Flow tests: the engine's rules on a clock that jumps, with stubs in the place of workers."""
