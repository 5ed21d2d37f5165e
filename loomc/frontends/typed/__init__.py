"""The types, constant evaluation, builtins and IR builder that every front end shares."""
