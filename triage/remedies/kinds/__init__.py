"""The remedies themselves, by what they change. `remedies/table.py` puts them in order."""
