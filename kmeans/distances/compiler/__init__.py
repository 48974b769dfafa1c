"""A compiler from a distance function's bytecode to LLVM IR, specialized to the items' types.

`dependencies` finds what the function reads, and `packing` encodes items as 64-bit words of the
types in `datatypes`. `frames` interprets `bytecode` symbolically and `calls` inlines callees, both
through an `emitter` of `values`. `kernel` builds the loop over pairs, and `program` caches and runs
it. `rounding` guards the operations that a difference in the last bit could change.

An operation compiles only if `allowlist` has a rule for its operand types. The rules are in
`arithmetic`, `containers`, `objects`, `arrays` and `jitted`, and in the `numpy_*` and `*routines`
modules, which are Python code that is inlined like the user's.

Compiled code never raises. Where no rule applies, an integer overflows, or Python would raise,
it *faults*: the Python function computes that pair.
"""
