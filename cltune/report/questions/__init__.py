"""One module for each question, with its result, sentences, tables and figures."""
