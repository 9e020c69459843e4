from compiling import quick_compiles  # noqa: F401
