"""All the code that knows a backend. This file imports none of them."""
