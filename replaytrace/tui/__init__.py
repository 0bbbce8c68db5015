"""The terminal UI. `model` knows recordings and no Textual; `widgets` and `screens` show what it finds."""
