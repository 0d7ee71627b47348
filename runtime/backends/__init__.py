"""Back ends. Each imports its library only when it is checked or used."""
