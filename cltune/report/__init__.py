"""From a study's runs to its findings, tables and figures. Nothing here imports torch."""
