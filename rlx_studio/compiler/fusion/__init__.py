"""Rules find sites; one driver decides which of them fire."""
