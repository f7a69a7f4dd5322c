"""The parts of the source `table`: finding its files, reading them, and making sense of their cells."""
