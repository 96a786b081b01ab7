"""What every layer uses: checks of arguments, types, memory, printing and optional packages."""
