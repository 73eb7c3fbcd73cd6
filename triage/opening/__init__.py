"""From an argument to a case: files, the catalogue, attachments, lists of models, and whom to trust."""
