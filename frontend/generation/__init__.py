"""`ipuc.Generator`: text generation with a decoder whose cache stays on the chip."""
