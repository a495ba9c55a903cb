"""Selection: whom the server asks to train."""
