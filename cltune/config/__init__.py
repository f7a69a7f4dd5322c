"""From a study file to checked arms."""
