"""The sizes at which a dense matrix gives way to a sparse, diagonal or low-rank one."""

# Up to this many dimensions, a dense matrix costs little to measure from gradients, to diagonalise again in each window
# of warm-up, and to apply in each leap. It has 1.3 MB, so it stays in the second-level cache.
DENSE_LIMIT = 400

# Up to this many dimensions, a matrix may be made dense and diagonalised for a better preconditioner, though
# the problem could do without. That takes 32 MB and about a second.
EIGEN_LIMIT = 2000

# Up to this many dimensions, a matrix may be factored where the data are already as large or nothing else gives the
# answer, as in a check of propriety. That takes 72 MB and a few seconds.
FACTOR_LIMIT = 3000

# A dense temporary, such as a copy of a sparse design or a basis of long vectors, may have this many entries: 134 MB.
ENTRY_LIMIT = 2**24
