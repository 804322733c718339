"""How values look in each revision: the table of revisions, the codec and JSON Schema."""
