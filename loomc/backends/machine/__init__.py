"""The passes over machine code. They know an instruction set only through `isa.Isa`."""
