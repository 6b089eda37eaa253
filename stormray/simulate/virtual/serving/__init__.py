"""The fields for serving traffic: drains, scalers, recreations and early replacements."""
