"""Pure `keras.ops` maths: no state, no I/O."""
