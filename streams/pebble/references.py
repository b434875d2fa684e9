"""Which variables a render could read."""


def references(value, variables, host):
    return {()}
