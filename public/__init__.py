"""The modules of `ipuc` whose files would hide the library of the same name from the checkout."""
