"""The rows of a sparse matrix, compared with dense centers."""
