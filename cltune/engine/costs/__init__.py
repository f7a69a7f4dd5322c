"""What a run costs, in measures that do not depend on the machine."""
