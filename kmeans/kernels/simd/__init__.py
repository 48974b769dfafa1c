"""The LLVM layer: SIMD types, intrinsics and IR generation."""
