"""A function's source and bytecode, for closures and the compiler alike."""
