"""What the IR is made of, whatever the dialect: types, ops, effects, the builder, cloning, text and the verifier."""
