"""Content, descriptions, results, questions and changes: data only."""
